# reweightkit splot configs/splot_sidebands.yaml
# Subtract the background with sidebands. The signal needs no shape.
data:
  files: sample_data/data.root
variable: B_M
method:
  name: sidebands
  signal: [5235, 5325]
  sidebands: [[5150, 5210], [5350, 5450]]
species:                      # fitted to the sidebands; without it, the simplest curve that does
  background: {shape: exponential}
output:
  model: out/sidebands.json
  file: out/sidebands.root
  branch: sb                  # sb_signal, sb_background, sb_status
