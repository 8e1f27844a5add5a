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
  std::vector<std::pair<double, Ramp>> active;  // those whose own amplitude is not zero
  explicit Ramps(Table& t)
      : Predictor(t), coordinates(t.list<Coordinate>()), ramps(t.list<Ramp>()) {
    for (std::size_t k = 0; k < ramps.size(); ++k)
      if (own[k] != 0) active.emplace_back(own[k], ramps[k]);
  }

  void add(const double* x, const Doubles* sets, std::size_t count, double* out) const override {
    Doubles at(coordinates.size());
    fill(coordinates, x, at.data());
    if (sets == &own) {
#ifdef __CLING__
#pragma unroll 4
#endif
      for (const auto& [amplitude, ramp] : active) *out += amplitude * ramp(at);
      return;
    }
    for (std::size_t k = 0; k < ramps.size(); ++k) {
      const double value = ramps[k](at);
      for (std::size_t r = 0; value != 0 && r < count; ++r) out[r] += sets[r][k] * value;
    }
  }
};
