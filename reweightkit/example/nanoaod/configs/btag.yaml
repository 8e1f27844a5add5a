# reweightkit train-efficiency configs/btag.yaml
# The b-tagging scale factor, from events with an electron and a muon, whose jets are all b jets.
data:
  files: sample_data/data.root
  each: Jet_pt                          # every jet is a row
  cut: nElectron == 1 && Jet_pt > 30
simulation:
  files: sample_data/ttbar_*.root:Events
  each: Jet_pt
  cut: nElectron == 1 && Jet_pt > 30
  weight: genWeight
pass: Jet_btagDeepFlavB > 0.3
features: [Jet_pt, abs(Jet_eta)]
replicas: 100
plots:
  labels: {Jet_pt: 'jet $p_T$', abs(Jet_eta): 'jet $|\eta|$'}
  units: {Jet_pt: GeV}
output:
  model: out/btag.json
  plots: out/plots/btag
