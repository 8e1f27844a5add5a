from reweightkit_cli.main import main

main()
