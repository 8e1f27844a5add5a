# reweightkit check configs/check.yaml
# Does the reweighted simulation agree with the data? Exit 5 if it does not.
original:
  files: sample_data/jpsik_mc.root
  weight: pid_weight
target:
  files: sample_data/data.root
  models: out/massfit.json
  weight: sw_signal
model: out/kinematics.json      # each event is judged by the fold that never saw it
features: [B_P, K_PT, B_TAU]    # besides the model's own: did it spoil these?
tolerance: {ks: 0.02, auc: 0.53}
plots:
  original: Simulation
  target: Data
  labels: {B_PT: '$p_T(B^+)$', nSPDHits: SPD hits}
  units: {B_PT: MeV, B_P: MeV, K_PT: MeV, B_TAU: ps}
output:
  report: out/check.json
  plots: out/plots/check
