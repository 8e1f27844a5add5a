// What ROOT sees in a file, as text that two files can be compared by.
#include <ROOT/RFieldVisitor.hxx>
#include <ROOT/RNTupleReader.hxx>
#include <TBufferJSON.h>

using Lines = std::vector<std::string>;
Lines complaints;

void collect_complaints() {
  SetErrorHandler([](int level, bool, const char *where, const char *text) {
    if (level >= kWarning) complaints.push_back(std::string(where) + ": " + text);
  });
}

bool is_new(const std::string &name) { return name.rfind("rw", 0) == 0; }
std::string json(const TObject *object) { return object ? TBufferJSON::ConvertToJSON(object, 3).Data() : "null"; }
std::string digest(const std::string &bytes) { return std::to_string(std::hash<std::string>()(bytes)); }

void describe_branches(TObjArray *branches, Lines &lines) {
  for (auto branch : TRangeDynCast<TBranch>(branches)) {
    if (is_new(branch->GetName())) continue;
    std::string bytes;
    for (int i = 0; i < branch->GetWriteBasket(); ++i) {
      auto basket = branch->GetBasket(i);
      bytes.append(basket->GetBufferRef()->Buffer() + basket->GetKeylen(), basket->GetObjlen());
    }
    lines.push_back(Form("branch %s %s %s %s %lld %lld %s", branch->ClassName(), branch->GetName(), branch->GetTitle(),
                         branch->GetClassName(), branch->GetEntries(), branch->GetZipBytes(), digest(bytes).c_str()));
    describe_branches(branch->GetListOfBranches(), lines);
  }
}

void describe_tree(TTree *tree, Lines &lines) {
  lines.push_back(Form("tree %s %lld %lld %d %d %d", tree->GetTitle(), tree->GetEntries(), tree->GetAutoFlush(),
                       tree->GetLineColor(), tree->GetFillStyle(), tree->GetMarkerStyle()));
  lines.push_back("aliases " + json(tree->GetListOfAliases()));
  lines.push_back("user info " + json(tree->GetUserInfo()));
  lines.push_back("friends " + json(tree->GetListOfFriends()));
  if (tree->GetTreeIndex()) lines.push_back(Form("index %lld", tree->GetEntryNumberWithIndex(17)));
  if (auto ref = tree->GetBranchRef()) lines.push_back(Form("references %d", ref->GetRefTable()->GetOwner() == ref));
  describe_branches(tree->GetListOfBranches(), lines);
  std::vector<TLeaf *> leaves;
  for (auto leaf : TRangeDynCast<TLeaf>(tree->GetListOfLeaves())) {
    if (is_new(leaf->GetName())) continue;
    lines.push_back(Form("leaf %s %s %s", leaf->GetName(), leaf->GetTitle(), leaf->GetTypeName()));
    // A string's leaf holds stale bytes behind its end; strings and objects are compared basket by basket.
    if (leaf->GetBranch()->IsA() == TBranch::Class() && leaf->IsA() != TLeafC::Class()) leaves.push_back(leaf);
  }
  std::vector<double> values;
  for (Long64_t entry = 0; entry < tree->GetEntries(); ++entry)
    for (auto leaf : leaves) {
      leaf->GetBranch()->GetEntry(entry);
      for (int i = 0; i < leaf->GetLen(); ++i) values.push_back(leaf->GetValue(i));
    }
  lines.push_back("values " + digest(std::string((char *)values.data(), 8 * values.size())));
}

void describe_ntuple(ROOT::RNTuple *anchor, Lines &lines) {
  auto reader = ROOT::RNTupleReader::Open(*anchor);
  auto &entry = reader->GetModel().GetDefaultEntry();
  for (auto &value : entry) {
    auto &field = value.GetField();
    if (!is_new(field.GetFieldName())) lines.push_back("field " + field.GetFieldName() + " " + field.GetTypeName());
  }
  std::ostringstream values;
  for (auto index : *reader) {
    reader->LoadEntry(index);
    for (auto &value : entry) {
      auto &field = value.GetField();  // ROOT cannot print a cardinality, which holds no data of its own
      if (is_new(field.GetFieldName()) || field.GetTypeName().find("Cardinality") != std::string::npos) continue;
      ROOT::Internal::RPrintValueVisitor printer(value, values);
      field.AcceptVisitor(printer);
    }
  }
  lines.push_back("values " + digest(values.str()));
}

// Every key of every cycle, without the new branches and the note.
void describe(TDirectory *directory, Lines &lines) {
  for (auto key : TRangeDynCast<TKey>(directory->GetListOfKeys())) {
    std::string kind = key->GetClassName();
    if (std::string(key->GetName()) == "note") continue;
    lines.push_back(Form("key %s %s;%d %s", kind.c_str(), key->GetName(), key->GetCycle(), key->GetTitle()));
    if (kind == "ROOT::RNTuple") describe_ntuple(key->ReadObject<ROOT::RNTuple>(), lines);
    else if (auto object = key->ReadObj(); auto tree = dynamic_cast<TTree *>(object)) describe_tree(tree, lines);
    else if (auto folder = dynamic_cast<TDirectory *>(object)) describe(folder, lines);
    else lines.push_back(json(object));
  }
}

// rw, rw_status and the three rw_replicas, row after row.
std::vector<double> new_values(const char *name, std::vector<std::string> paths, bool is_ntuple) {
  std::vector<double> values;
  if (is_ntuple) {
    auto reader = ROOT::RNTupleReader::Open(name, paths[0]);
    auto rw = reader->GetView<double>("rw");
    auto status = reader->GetView<std::int32_t>("rw_status");
    auto replicas = reader->GetView<std::array<double, 3>>("rw_replicas");
    for (auto i : *reader)
      values.insert(values.end(), {rw(i), double(status(i)), replicas(i)[0], replicas(i)[1], replicas(i)[2]});
    return values;
  }
  TChain chain(name);
  for (auto &path : paths) chain.Add(path.c_str());
  TTreeReader reader(&chain);
  TTreeReaderValue<double> rw(reader, "rw");
  TTreeReaderValue<int> status(reader, "rw_status");
  TTreeReaderArray<double> replicas(reader, "rw_replicas");
  while (reader.Next()) values.insert(values.end(), {*rw, double(*status), replicas[0], replicas[1], replicas[2]});
  return values;
}
