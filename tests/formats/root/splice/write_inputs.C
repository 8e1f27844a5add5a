// Trees as ROOT writes them, with what makes them hard to extend.
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleWriter.hxx>

TTree *filled(const char *name, int entries, int flush = 1000) {
  static int event, n;
  static float x[5];
  static std::vector<double> pt;
  auto tree = new TTree(name, "A title");
  tree->SetAutoFlush(flush);
  tree->Branch("event", &event);
  tree->Branch("n", &n);
  tree->Branch("x", x, "x[n]/F");
  tree->Branch("pt", &pt);
  for (int i = 0; i < entries; ++i) {
    event = entries - i;
    n = i % 5;
    for (int j = 0; j < n; ++j) x[j] = i + 0.5 * j;
    pt.assign(i % 3, 0.25 * i);
    tree->Fill();
  }
  return tree;
}

void ntuple(const char *path, int entries, int late_from = -1) {
  auto model = ROOT::RNTupleModel::Create();
  auto pt = model->MakeField<std::vector<float>>("pt");
  auto event = model->MakeField<int>("event");
  auto writer = ROOT::RNTupleWriter::Recreate(std::move(model), "events", path);
  std::shared_ptr<float> late;
  for (int i = 0; i < entries; ++i) {
    if (i == late_from) {
      auto updater = writer->CreateModelUpdater();
      updater->BeginUpdate();
      late = updater->MakeField<float>("late");
      updater->CommitUpdate();
    }
    *event = i;
    pt->assign(i % 3, 0.5 * i);
    if (late) *late = i;
    writer->Fill();
    if (i % 100 == 99) writer->CommitCluster(i % 200 == 199);
  }
}

void write_inputs() {
  {
    TFile file("analysis.root", "RECREATE");
    file.mkdir("Luminosity")->cd();
    filled("LumiTuple", 3);
    file.mkdir("B2JpsiK")->cd();
    auto tree = filled("DecayTree", 40000);
    tree->AutoSave();
    tree->SetAlias("twice", "2 * event");
    tree->SetAlias("thrice", "3 * event");
    tree->BuildIndex("event");
    auto twice = new TNamed("stored", "twice");
    auto inner = new TObjArray;
    inner->Add(twice);
    inner->Add(new TParameter<int>("run", 7));
    auto map = new TMap;
    map->Add(new TObjString("key"), twice);
    auto counts = new TH1I("counts", "In UserInfo", 10, 0, 1);
    counts->SetDirectory(nullptr);
    counts->GetXaxis()->SetBinLabel(1, "all");
    counts->GetXaxis()->SetBinLabel(2, "passed");
    for (TObject *item : std::vector<TObject *>{inner, map, counts, twice, new TParameter<int>("year", 2018)})
      tree->GetUserInfo()->Add(item);
    tree->Write();
    tree->Write();
    file.cd();
    (new TH1D("cutflow", "Cuts", 4, 0, 4))->Fill(1);
    TObjString("kept").Write("remark");
    file.Write();
  }
  {
    TFile file("befriended.root", "RECREATE");
    filled("other", 50)->Write();
    auto tree = filled("events", 50);
    tree->AddFriend("other");
    tree->Write();
  }
  {
    TFile file("unflushed.root", "RECREATE");  // its last baskets are inside the tree's record
    file.WriteTObject(filled("events", 50, 0));
  }
  {
    TFile file("branchref.root", "RECREATE");
    TTree tree("events", "");
    auto target = new TNamed("target", "");
    auto reference = new TRef(target);
    tree.Branch("target", &target);
    tree.Branch("reference", &reference, 32000, 0);
    tree.BranchRef();
    for (int i = 0; i < 20; ++i) tree.Fill();
    tree.Write();
  }
  {
    TFile file("ntupled.root", "RECREATE");
    TNtupleD tree("events", "", "a:b");
    for (int i = 0; i < 100; ++i) tree.Fill(i, -i);
    tree.Write();
  }
  {
    TFile file("branchless.root", "RECREATE");
    TTree("events", "").Write();
  }
  {
    TFile file("pointing.root", "RECREATE");  // a class of unknown layout that holds a reference
    auto tree = filled("events", 5);
    auto shared = new TNamed("shared", "");
    tree->GetUserInfo()->Add(shared);
    tree->GetUserInfo()->Add(new TLegendEntry(shared, "label"));
    tree->Write();
  }
  {
    auto model = ROOT::RNTupleModel::Create();
    *model->MakeField<char>("charge") = -1;
    *model->MakeField<std::vector<char>>("charges") = {-1, -2};
    *model->MakeField<unsigned char>("hits") = 200;
    ROOT::RNTupleWriter::Recreate(std::move(model), "events", "chars.root")->Fill();
  }
  ntuple("clusters.root", 550);
  ntuple("late_field.root", 550, 0);
  ntuple("later_field.root", 550, 250);
  ntuple("no_entries.root", 0);
}
