# reweightkit decorrelate configs/decorrelate.yaml
# Use B_MCORR, which follows the mass, without sculpting a peak into the background.
signal:
  files: sample_data/jpsik_mc.root
  weight: pid_weight
background:
  files: sample_data/data.root
  cut: is_signal == 0          # the toy's truth stands in for simulated or wrong-sign background
features: [B_PT, B_IPCHI2, B_VCHI2, B_TAU, B_MCORR]
control: B_M
method: quantile               # score > 0.9 keeps 10% of the background at every mass
plots:
  labels: {B_M: '$m(J/\psi\,K^+)$'}
  units: {B_M: MeV}
output:
  model: out/flat_selection.json
  report: out/flat_selection_report.json
  plots: out/plots/flat_selection
