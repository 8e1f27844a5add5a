# reweightkit train-efficiency configs/efficiency.yaml
# The chance that a signal candidate has a hard kaon, measured on the background-subtracted data.
data:
  files: sample_data/data.root
  models: out/massfit.json             # from configs/splot.yaml
  weight: sw_signal
pass: K_PT > 1500
features: [B_PT, B_ETA]
method: auto                           # or bins, for a table
# With the next line, the model gives the simulation's scale factor `sf` in place of `eff`.
# simulation: {files: sample_data/jpsik_mc.root, weight: pid_weight}
output:
  model: out/efficiency.json
  plots: out/plots/efficiency
