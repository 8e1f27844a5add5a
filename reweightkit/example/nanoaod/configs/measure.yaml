# reweightkit measure configs/measure.yaml
# The two backgrounds in the signal region, as yields and as templates in HT.
samples:
  tops: &ttbar
    files: sample_data/ttbar_*.root:Events
    cut: selected && isolated && MET_pt >= 50
    define:
      <<: &names
        selected: nElectron == 0 && Sum$(Jet_pt > 30 && Jet_btagDeepFlavB > 0.3) >= 1
        isolated: Muon_pfRelIso04_all[0] < 0.15
        HT: Sum$(Jet_pt)
      k_ttbar: 1
    totals: {sumw: "Runs:genEventSumw"}
    models: &btag {file: out/btag.json, cut: Jet_hadronFlavour == 5 && Jet_pt > 30}
    weight: k_ttbar * 831.8 * 300 * genWeight / sumw * sf_event
  fakes:                                # the non-isolated data less ttbar, times the transfer factor
    - files: sample_data/data.root
      cut: selected && !isolated && MET_pt >= 50
      define: *names
      models: out/transfer.json
      weight: transfer
    - <<: *ttbar
      cut: selected && !isolated && MET_pt >= 50
      models: [*btag, out/transfer.json]
      weight: -k_ttbar * 831.8 * 300 * genWeight / sumw * sf_event * transfer
quantities:
  n_ttbar: {yield: 1, of: tops}
  n_multijet: {yield: 1, of: fakes}
  n_background: n_ttbar + n_multijet
  ttbar: {histogram: HT, edges: &edges [60, 160, 220, 300, 420, 700], overflow: true, of: tops}
  multijet: {histogram: HT, edges: *edges, overflow: true, of: fakes}
variations:
  cross_section:
    define: {k_ttbar: 1.05}
    models: {out/transfer.json: out/transfer_more_ttbar.json}
  jet_scale: {up: {define: {Jet_pt: 1.01 * Jet_pt}}, down: {define: {Jet_pt: 0.99 * Jet_pt}}, of: tops}
plots:
  units: {HT: GeV}
output:
  histograms: out/templates.root
  table: out/results.md
  report: out/results.json
  plots: out/plots/results
