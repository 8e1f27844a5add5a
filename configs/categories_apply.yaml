# reweightkit apply configs/categories_apply.yaml
# Each event goes to the model of its year; the second channel keeps its total weight.
model: out/by_year.json        # from configs/categories.yaml
input: sample_data/jpsipi_mc.root
normalize: input
output:
  file: out/jpsipi_by_year.root
