// A coefficient for each cell. An axis may end in one more bin, for NaN.
struct Grid : Predictor {
  std::vector<Doubles> edges;
  Doubles missing_bin;
  explicit Grid(Table& t) : Predictor(t), edges(t.list<Doubles>()), missing_bin(t.list<double>()) {}

  void add(const double* x, const Doubles* sets, std::size_t count, double* out) const override {
    std::size_t cell = 0;
    for (std::size_t j = 0; j < edges.size(); ++j) {
      const bool extra = missing_bin[j] != 0;
      cell *= edges[j].size() + 1 + extra;
      cell += rank(edges[j], x[j]) + (extra && is_nan(x[j]));
    }
    for (std::size_t r = 0; r < count; ++r) out[r] += sets[r][cell];
  }
};
