// The sum of one leaf from each tree, and an offset, which is the last coefficient.
struct Forest : Predictor {
  struct Node {
    double threshold;
    std::int32_t feature;  // -1 for a leaf
    std::uint32_t next;    // the left child, which the right one follows; a leaf's coefficient
    bool missing_left;
    explicit Node(Table& t)
        : threshold(t.number()), feature(static_cast<std::int32_t>(t.number())),
          next(static_cast<std::uint32_t>(t.number())), missing_left(t.flag()) {}
  };

  Doubles roots;
  std::vector<Node> nodes;
  explicit Forest(Table& t) : Predictor(t), roots(t.list<double>()), nodes(t.list<Node>()) {}

  void add(const double* x, const Doubles* sets, std::size_t count, double* out) const override {
    for (const double root : roots) {
      const Node* node = &nodes[static_cast<std::uint32_t>(root)];
      while (node->feature >= 0) {
        const double value = x[node->feature];
        const bool right = std::isnan(value) ? !node->missing_left : value >= node->threshold;
        node = &nodes[node->next + right];
      }
      for (std::size_t r = 0; r < count; ++r) out[r] += sets[r][node->next];
    }
    for (std::size_t r = 0; r < count; ++r) out[r] += sets[r].back();
  }
};
