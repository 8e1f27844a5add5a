// Writes every kind of leaf, member and field, and prints the values that ROOT reads back.
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleReader.hxx>
#include <ROOT/RNTupleWriter.hxx>

const int kEntries = 150;
TRandom3 rng(1);
double draw() { return rng.Uniform(-3, 3); }

enum class Small : unsigned char { a = 1, b = 200 };
enum Plain { kBelow = -2, kAbove = 5 };

struct Packed {
  Double32_t plain;
  Double32_t ranged;      //[-4,4]
  Double32_t bits;        //[0,0,9]
  Double32_t many;        //[0,0,20]
  Double32_t angle;       //[-pi,3*pi,16]
  Double32_t noted;       // in [cm], within [-4,4,8]
  Double32_t fixed[3];    //[-4,4,12]
  Double32_t grid[2][2];  //[0,0,8]
  Float16_t half;
  Float16_t halves[2];    //[0,0,6]
  int n;
  Double32_t *list;       //[n][-4,4,14]
  Float16_t *shorts;      //[n]
  double *doubles;        //[n]
};

struct Whole {
  char c;
  unsigned char uc;
  unsigned short us;
  unsigned int ui;
  long l;
  unsigned long ul;
  bool b;
  Plain plain;
  Small small;
  Double32_t d32;
  Float16_t f16;
  float grid[2][3];
  std::array<float, 2> array;
  std::vector<float> floats;
  std::vector<bool> flags;
};

void show(TTree *tree, const char *name) {
  TTreeFormula formula("f", name, tree);
  printf("VALUES %s %s", tree->GetName(), name);
  for (int entry = 0; entry < tree->GetEntries(); entry++) {
    tree->LoadTree(entry);
    printf(" |");
    for (int i = 0, n = formula.GetNdata(); i < n; i++) printf(" %.17g", formula.EvalInstance(i));
  }
  printf("\n");
}

void show(TTree *tree, TLeaf *leaf) {  // a formula would take a list of chars for a text
  TString branch = leaf->GetBranch()->GetName();
  printf("VALUES %s %s", tree->GetName(), branch.Data());
  if (branch != leaf->GetName()) printf(".%s", leaf->GetName());
  for (int entry = 0; entry < tree->GetEntries(); entry++) {
    if (leaf->GetLeafCount()) leaf->GetLeafCount()->GetBranch()->GetEntry(entry);
    leaf->GetBranch()->GetEntry(entry);
    printf(" |");
    for (int i = 0; i < leaf->GetLen(); i++) printf(" %.17g", leaf->GetValue(i));
  }
  printf("\n");
}

void omit_offsets(TTree &tree) {
  ROOT::TIOFeatures features;
  features.Set(ROOT::Experimental::EIOFeatures::kGenerateOffsetMap);
  tree.SetIOFeatures(features);
}

void write_leaves(const char *name, bool offsets) {
  TTree tree(name, "");
  if (!offsets) omit_offsets(tree);
  int n;
  unsigned char tiny;
  unsigned char bytes[96];
  double doubles[12];
  float floats[12];
  bool flags[12];
  tree.Branch("n", &n, "n/I");
  tree.Branch("tiny", &tiny, "tiny/b");
  int count = 0;
  for (TString type : {"B", "b", "S", "s", "I", "i", "L", "l", "G", "g", "O", "F", "D", "d", "f",
                       "d[-4,4]", "d[-4,4,20]", "d[0,0,10]", "d[-pi,twopi,2]", "d[-1,1,8]",
                       "f[-4,4]", "f[-4,4,7]", "f[0,0,10]", "f[0,0]", "f[0,0,14]", "f[0,0,20]"})
    for (TString shape : {"", "[3]", "[2][2]", "[n]", "[n][2]", "[tiny]"}) {
      char t = toupper(type[0]);
      void *from = t == 'D' ? doubles : t == 'F' ? floats : t == 'O' ? flags : (void *)bytes;
      TString leaf = TString::Format("%c%d", type[0], count++);
      if (offsets || (shape == "[n]" && !TString("df").Contains(type[0]))) tree.Branch(leaf, from, leaf + shape + "/" + type, 1500);
    }
#pragma pack(push, 1)
  struct { double d; float f; unsigned short s; signed char c; bool o; } mixed;
  struct { float a[2], b[2]; } alike;
  struct { float a, m[2][3]; } grid;
  struct { float a; int k; float v[4]; } counted;
  struct { float a; char text[300]; } worded;
  struct { double a; float b; int c; } packed;
#pragma pack(pop)
  if (offsets) {
    tree.Branch("mixed", &mixed, "d/D:f/F:s/s:c/B:o/O", 1500);
    tree.Branch("alike", &alike, "a[2]/F:b[2]", 1500);
    tree.Branch("grid", &grid, "a/F:m[2][3]/F", 1500);
    tree.Branch("counted", &counted, "a/F:k/I:v[k]/F", 1500);
    tree.Branch("borrowed", floats, "a/F:w[n]/F", 1500);
    tree.Branch("worded", &worded, "a/F:text/C", 1500);
    tree.Branch("packed", &packed, "a/d[-4,4,9]:b/f[0,0,8]:c/I", 1500);
    tree.Branch("renamed", doubles, "inner/D", 1500);
  }
  for (int entry = 0; entry < kEntries; entry++) {
    n = entry % 4, tiny = entry % 3;
    for (auto &byte : bytes) byte = rng.Integer(256);
    for (int i = 0; i < 12; i++) doubles[i] = draw(), floats[i] = draw(), flags[i] = draw() > 0;
    mixed = {draw(), floats[0], (unsigned short)(65000 + entry), (signed char)-n, flags[0]};
    memcpy(&alike, floats, sizeof alike), memcpy(&grid, floats, sizeof grid);
    counted = {floats[0], tiny, {floats[1], floats[2]}};
    worded.a = draw(), strcpy(worded.text, std::string(entry * 2 % 290, 'x').c_str());
    packed = {draw(), floats[3], -entry};
    tree.Fill();
  }
  if (offsets) tree.FlushBaskets();
  tree.Write();
}

void write_objects(const char *name, int split, bool offsets = true) {
  TTree tree(name, "");
  if (!offsets) omit_offsets(tree);
  rng.SetSeed(2);  // the same values for every layout
  Double32_t list[4];
  Float16_t shorts[4];
  double doubles[4];
  Packed packed{};
  packed.list = list, packed.shorts = shorts, packed.doubles = doubles;
  Whole whole;
  std::vector<ROOT::Math::XYZTVector> hits;
  TClonesArray clones("TVector3");
  std::vector<bool> flags;
  std::vector<char> chars;
  std::vector<unsigned long> longs;
  std::set<int> set;
  ROOT::RVec<float> rvec;
  ROOT::RVec<bool> rflags;
  std::array<double, 3> array;
  TLorentzVector p4;
  ROOT::Math::PtEtaPhiMVector v4;
  tree.Branch("packed.", &packed, 1500, split);
  tree.Branch("whole.", &whole, 1500, split);
  tree.Branch("hits", &hits, 1500, split);
  tree.Branch("p4.", &p4, 1500, split);
  tree.Branch("v4.", &v4, 1500, split);
  tree.Branch("flags", &flags, 1500), tree.Branch("chars", &chars), tree.Branch("longs", &longs);
  tree.Branch("clones", &clones, 1500, split), tree.Branch("set", &set);
  tree.Branch("rvec", &rvec), tree.Branch("rflags", &rflags), tree.Branch("array", &array);
  for (int entry = 0; entry < kEntries; entry++) {
    int n = packed.n = entry % 4;
    for (auto *x : {&packed.plain, &packed.ranged, &packed.bits, &packed.many, &packed.angle,
                    &packed.noted, packed.fixed, packed.fixed + 1, packed.fixed + 2,
                    packed.grid[0], packed.grid[0] + 1, packed.grid[1], packed.grid[1] + 1})
      *x = draw();
    packed.half = draw(), packed.halves[0] = draw(), packed.halves[1] = draw();
    float x = draw(), y = draw();
    whole = {char(-entry), (unsigned char)(255 - n), 65000, 4000000000u, -entry, 1ul << 63, x > 0,
             n ? kAbove : kBelow, n ? Small::a : Small::b, x, y, {{x, y, 1}, {2, y, x}}, {y, x}};
    hits.clear(), flags.clear(), chars.clear(), longs.clear(), clones.Clear(), set.clear();
    rvec.clear(), rflags.clear();
    for (int i = 0; i < n; i++) {
      list[i] = draw(), shorts[i] = draw(), doubles[i] = draw(), x = draw();
      hits.emplace_back(9, x, y, 1), new (clones[i]) TVector3(x, y, i);
      flags.push_back(x > 0), chars.push_back(-i), longs.push_back(1ul << (61 + i));
      set.insert(entry - 9 * i), rvec.push_back(x), rflags.push_back(x > 1);
    }
    whole.floats.assign(n, x), whole.flags = flags, array = {draw(), draw(), draw()};
    p4.SetXYZT(x, y, 1, 9), v4.SetCoordinates(1 + x * x, y, x, 2);
    tree.Fill();
  }
  tree.Write();
}

void write_odd() {
  TDirectory::TContext context;
  TTree tree("odd", "");
  int x, y;
  tree.Branch("x", &x), tree.Branch("same", &x), tree.Branch("same", &x);
  tree.Branch("twice", &x), tree.Branch("twice", &y);
  tree.Branch("elsewhere", &y, "elsewhere/I", 200)->SetFile("elsewhere.root");
  for (x = 0; x < kEntries; x++) y = -x, tree.Fill();
  auto *late = tree.Branch("short", &x);
  for (x = 0; x < 10; x++) late->Fill();
  tree.SetAlias("twofold", "2 * x"), tree.BuildIndex("same", "x");
  tree.SetWeight(0.25), tree.SetBit(TTree::kEntriesReshuffled);
  tree.GetDirectory()->cd(), tree.Write();
}

template <class T> void show_field(ROOT::RNTupleReader &reader, const char *name) {
  auto view = reader.GetView<T>(name);
  printf("VALUES fields %s", name);
  for (auto entry : reader.GetEntryRange()) {
    printf(" |");
    const T &value = view(entry);
    if constexpr (std::is_arithmetic_v<T>) printf(" %.17g", double(value));
    else if constexpr (std::is_same_v<T, std::optional<int>>) printf(" %.17g", value ? *value : NAN);
    else for (auto element : value) printf(" %.17g", double(element));
  }
  printf("\n");
}

void write_fields() {
  auto model = ROOT::RNTupleModel::Create();
  auto real = [&](const char *name, auto store) {
    auto field = std::make_unique<ROOT::RField<double>>(name);
    store(*field);
    model->AddField(std::move(field));
    return model->GetDefaultEntry().GetPtr<double>(name);
  };
  auto reals = {real("whole", [](auto &) {}), real("single", [](auto &f) { f.SetDouble32(); }),
                real("half", [](auto &f) { f.SetHalfPrecision(); }),
                real("truncated", [](auto &f) { f.SetTruncated(17); }),
                real("quantised", [](auto &f) { f.SetQuantized(11, {-4, 4}); })};
  auto c = model->MakeField<char>("c");
  auto u8 = model->MakeField<std::uint8_t>("u8");
  auto i16 = model->MakeField<std::int16_t>("i16");
  auto i32 = model->MakeField<std::int32_t>("i32");
  auto i64 = model->MakeField<std::int64_t>("i64");
  auto u64 = model->MakeField<std::uint64_t>("u64");
  auto flag = model->MakeField<bool>("flag");
  auto maybe = model->MakeField<std::optional<int>>("maybe");
  auto array = model->MakeField<std::array<float, 3>>("array");
  auto flags = model->MakeField<std::vector<bool>>("flags");
  auto bytes = model->MakeField<std::vector<unsigned char>>("bytes");
  auto rvec = model->MakeField<ROOT::RVec<float>>("rvec");
  auto set = model->MakeField<std::set<int>>("set");
  {
    TFile file("types.root", "update");
    ROOT::RNTupleWriteOptions options;
    options.SetInitialUnzippedPageSize(64), options.SetMaxUnzippedPageSize(128);
    auto writer = ROOT::RNTupleWriter::Append(std::move(model), "fields", file, options);
    std::shared_ptr<float> late;
    std::shared_ptr<std::vector<float>> lates;
    for (int entry = 0; entry < kEntries; entry++) {
      if (entry == 70) {
        auto updater = writer->CreateModelUpdater();
        updater->BeginUpdate();
        late = updater->MakeField<float>("late");
        lates = updater->MakeField<std::vector<float>>("lates");
        updater->CommitUpdate();
      }
      float x = draw();
      int n = entry % 4;
      for (auto &value : reals) *value = draw();
      *c = -entry, *u8 = 255 - entry, *i16 = 10000 * x, *i32 = 7e8 * x, *i64 = 3e18 * x;
      *u64 = (1ul << 63) + (1ul << 20) * entry, *flag = x > 0, *array = {x, 1, -x};
      *maybe = n ? std::optional<int>(-entry) : std::nullopt;
      flags->assign(n, x > 0), bytes->assign(n, 200), *rvec = ROOT::RVec<float>(n, x), *set = {n, -entry};
      if (late) *late = x, lates->assign(n, x);
      writer->Fill();
      if (entry % 50 == 49) writer->CommitCluster(entry == 49);
    }
  }
  auto reader = ROOT::RNTupleReader::Open("fields", "types.root");
  for (auto name : {"whole", "single", "half", "truncated", "quantised"})
    show_field<double>(*reader, name);
  show_field<char>(*reader, "c"), show_field<std::uint8_t>(*reader, "u8");
  show_field<std::int16_t>(*reader, "i16"), show_field<std::int32_t>(*reader, "i32");
  show_field<std::int64_t>(*reader, "i64"), show_field<std::uint64_t>(*reader, "u64");
  show_field<bool>(*reader, "flag"), show_field<std::optional<int>>(*reader, "maybe");
  show_field<std::array<float, 3>>(*reader, "array"), show_field<std::vector<bool>>(*reader, "flags");
  show_field<std::vector<unsigned char>>(*reader, "bytes"), show_field<std::set<int>>(*reader, "set");
  show_field<ROOT::RVec<float>>(*reader, "rvec"), show_field<float>(*reader, "late");
  show_field<std::vector<float>>(*reader, "lates");
}

void write_types() {
  gSystem->Load("libGenVector");
  {
    TFile file("types.root", "recreate");
    write_leaves("leaves", true), write_leaves("no_offsets", false);
    write_objects("split", 99), write_objects("unsplit", 0), write_objects("bare", 99, false);
    write_odd();
  }
  write_fields();
  TFile file("types.root");
  for (auto name : {"leaves", "no_offsets"})
    for (auto *leaf : TRangeDynCast<TLeaf>(file.Get<TTree>(name)->GetListOfLeaves()))
      if (!leaf->InheritsFrom("TLeafC")) show(file.Get<TTree>(name), leaf);
  auto *split = file.Get<TTree>("split");
  for (auto *leaf : TRangeDynCast<TLeaf>(split->GetListOfLeaves())) {
    std::string member = leaf->GetBranch()->GetName();
    if (leaf->GetBranch()->GetListOfBranches()->IsEmpty() && member != "p4." && member != "clones.fBits")
      show(split, member.substr(0, member.find('[')).c_str());
  }
}
