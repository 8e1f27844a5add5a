// Prints the lists that ROOT finds in each file of cases.txt, by each way to read them.
template <class T> void show(const char *way, const std::string &file, const T &values) {
  printf("FOUND %s %s", way, file.c_str());
  for (double value : values) printf(" %.17g", value);
  printf("\n");
}

void read_tree(TTree &tree, const std::string &file) {
  std::vector<double> drawn, read;
  for (auto name : {"rw", "rw_status", "rw_replicas", "mu", "nrw"}) {
    tree.SetEstimate(1e6);
    auto count = tree.Draw(name, "", "goff");
    drawn.insert(drawn.end(), tree.GetV1(), tree.GetV1() + count);
  }
  show("Draw", file, drawn);
  TTreeReader reader(&tree);
  TTreeReaderArray<double> rw(reader, "rw"), replicas(reader, "rw_replicas");
  while (reader.Next()) {
    read.push_back(rw.GetSize());
    for (size_t i = 0; i < rw.GetSize(); i++) read.insert(read.end(), {rw[i], replicas[3 * i + 2]});
  }
  show("Reader", file, read);
}

void read_ntuple(const std::string &file) {
  auto reader = ROOT::RNTupleReader::Open("events", file);
  auto rw = reader->GetView<std::vector<double>>("rw");
  auto replicas = reader->GetView<std::vector<std::array<double, 3>>>("rw_replicas");
  auto status = reader->GetView<std::vector<int>>("rw_status");
  std::vector<double> read;
  for (auto entry : reader->GetEntryRange()) {
    read.push_back(status(entry).size());
    for (size_t i = 0; i < rw(entry).size(); i++)
      read.insert(read.end(), {rw(entry)[i], replicas(entry)[i][2]});
  }
  show("Reader", file, read);
}

void read_lists() {
  std::ifstream cases("cases.txt");
  for (std::string kind, input, file; cases >> kind >> input >> file;) {
    std::string merged = "merged_" + file;
    std::vector<std::string> names{file};
    if (file.find("RNTuple_copy")) {
      names.push_back(merged);
      TFileMerger merger(false, false);
      merger.OutputFile(merged.c_str(), "RECREATE");
      merger.AddFile(file.c_str(), false), merger.AddFile(file.c_str(), false);
      merger.Merge();
    }
    for (auto &name : names) {
      if (kind == "RNTuple") {
        read_ntuple(name);
        continue;
      }
      bool is_friend = input != "-" && name == file;
      TFile opened((is_friend ? input : name).c_str());
      auto *tree = opened.Get<TTree>("events");
      if (is_friend) tree->AddFriend("weights=events", file.c_str());
      read_tree(*tree, name);
    }
  }
}
