// The sum of one leaf from each tree, and an offset, which is the last coefficient.
struct Forest : Predictor {
  struct Node {  // a leaf leads to itself: nothing lies at or above its threshold, which is NaN
    double threshold;
    std::uint32_t feature, left;  // the right child follows the left one
    std::uint32_t leaf;           // a leaf's coefficient
    bool missing_right;
    explicit Node(Table& t)
        : threshold(t.number()), feature(narrow(t.index())), left(narrow(t.index())),
          leaf(narrow(t.index())), missing_right(t.flag()) {}
    static std::uint32_t narrow(std::size_t index) { return static_cast<std::uint32_t>(index); }
  };

  Doubles roots;
  std::vector<Node> nodes;
  explicit Forest(Table& t) : Predictor(t), roots(t.list<double>()), nodes(t.list<Node>()) {}

  const Node* child(const Node* node, const double* x) const {
    const double value = x[node->feature];
    const bool above = value >= node->threshold, absent = is_nan(value);
    return &nodes[node->left + above + (absent & node->missing_right)];
  }

  void add(const double* x, const Doubles* sets, std::size_t count, double* out) const override {
    for (const double root : roots) {
      const Node* node = &nodes[static_cast<std::uint32_t>(root)];
      do node = child(child(child(node, x), x), x);
      while (!is_nan(node->threshold));
      if (count == 1) *out += sets[0][node->leaf];
      else for (std::size_t r = 0; r < count; ++r) out[r] += sets[r][node->leaf];
    }
    for (std::size_t r = 0; r < count; ++r) out[r] += sets[r].back();
  }
};
