# reweightkit train-reweighter configs/transfer.yaml
# The transfer factor from multijet events with a non-isolated muon to those with an isolated one,
# learnt at low MET. On both sides, multijet is the data less the simulated ttbar.
original:
  - &data
    files: sample_data/data.root
    cut: selected && !isolated && MET_pt < 20
    define: &names
      selected: nElectron == 0 && Sum$(Jet_pt > 30 && Jet_btagDeepFlavB > 0.3) >= 1
      isolated: Muon_pfRelIso04_all[0] < 0.15
      HT: Sum$(Jet_pt)
  - &ttbar
    files: sample_data/ttbar_*.root:Events
    cut: selected && !isolated && MET_pt < 20
    define: {<<: *names, k_ttbar: 1}
    totals: {sumw: "Runs:genEventSumw"}
    models: {file: out/btag.json, cut: Jet_hadronFlavour == 5 && Jet_pt > 30}   # gives sf_event
    weight: -k_ttbar * 831.8 * 300 * genWeight / sumw * sf_event                # pb times 1/pb
target:
  - {<<: *data, cut: selected && isolated && MET_pt < 20}
  - {<<: *ttbar, cut: selected && isolated && MET_pt < 20}
features: ["Muon_pt[0]", "abs(Muon_eta[0])", HT]
normalize: target                       # the weights carry the yield over, not only the shape
replicas: 100
plots:
  original: Non-isolated
  target: Isolated
  units: {HT: GeV, "Muon_pt[0]": GeV}
output:
  model: out/transfer.json
  branch: transfer
  plots: out/plots/transfer
