// A sum of ramps clip(a + b u + c v + d u v, 0, 1) in two coordinates u and v.
struct Ramps : Predictor {
  struct Ramp {
    std::size_t u, v;
    double a, b, c, d;
    explicit Ramp(Table& t)
        : u(t.index()), v(t.index()), a(t.number()), b(t.number()), c(t.number()), d(t.number()) {}

    double operator()(const Doubles& at) const {
      return std::min(std::max(a + b * at[u] + (c + d * at[u]) * at[v], 0.0), 1.0);
    }
  };

  std::vector<Coordinate> coordinates;
  std::vector<Ramp> ramps;
  explicit Ramps(Table& t)
      : Predictor(t), coordinates(t.list<Coordinate>()), ramps(t.list<Ramp>()) {}

  void add(const double* x, const Doubles* sets, std::size_t count, double* out) const override {
    Doubles at(coordinates.size());
    for (std::size_t c = 0; c < at.size(); ++c) at[c] = coordinates[c](x[coordinates[c].feature]);
    for (std::size_t k = 0; k < ramps.size(); ++k) {
      if (count == 1 && sets[0][k] == 0) continue;
      const double value = ramps[k](at);
      for (std::size_t r = 0; value != 0 && r < count; ++r) out[r] += sets[r][k] * value;
    }
  }
};
