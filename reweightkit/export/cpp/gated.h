// A sum of networks. Each layer takes all the rows before it to (a, b), and adds rows a * tanh(b).
struct GatedNetworks : Predictor {
  struct Member {
    std::vector<Doubles> layers;  // each matrix by columns, so that the inner loop is vectorised
    Doubles output;
    explicit Member(Table& t) : layers(t.list<Doubles>()), output(t.list<double>()) {}
  };

  std::vector<Coordinate> coordinates;
  std::vector<Member> networks;
  explicit GatedNetworks(Table& t)
      : Predictor(t), coordinates(t.list<Coordinate>()), networks(t.list<Member>()) {}

  void add(const double* x, const Doubles*, std::size_t count, double* out) const override {
    Doubles rows, linear;
    rows.reserve(networks[0].output.size());
    rows.push_back(1);
    for (const Coordinate& c : coordinates) rows.push_back(c(x[c.feature]));
    double total = 0;
    for (const Member& network : networks) {
      rows.resize(1 + coordinates.size());
      for (const Doubles& matrix : network.layers) {
        const std::size_t height = matrix.size() / rows.size(), units = height / 2;
        linear.assign(height, 0);
        double* sums = linear.data();
        const double* column = matrix.data();
        for (const double row : rows) {
          for (std::size_t j = 0; j < height; ++j) sums[j] += column[j] * row;
          column += height;
        }
        for (std::size_t k = 0; k < units; ++k)
          rows.push_back(sums[k] * (1 - 2 / (std::exp(2 * sums[units + k]) + 1)));
      }
      for (std::size_t k = 0; k < rows.size(); ++k) total += network.output[k] * rows[k];
    }
    for (std::size_t r = 0; r < count; ++r) out[r] += total;
  }
};
