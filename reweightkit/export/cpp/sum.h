// A sum of predictors. Its coefficients are those of one after another.
struct Sum : Predictor {
  std::vector<std::unique_ptr<Predictor>> parts;
  explicit Sum(Table& t) : Predictor(t) {
    for (std::size_t left = t.index(); left; --left) parts.push_back(read_predictor(t));
  }

  void add(const double* x, const Doubles* sets, std::size_t count, double* out) const override {
    if (sets == &own) {
      for (const auto& part : parts) *out += part->predict(x);
      return;
    }
    std::size_t first = 0;
    std::vector<Doubles> pieces(count);
    for (const auto& part : parts) {
      const std::size_t last = first + part->own.size();
      for (std::size_t r = 0; r < count; ++r)
        pieces[r].assign(sets[r].data() + first, sets[r].data() + last);
      const Doubles values = part->replicas(x, pieces);
      for (std::size_t r = 0; r < count; ++r) out[r] += values[r];
      first = last;
    }
  }
};
