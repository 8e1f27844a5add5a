// A species' density is the product of a factor for each variable; a factor is a sum of curves.
struct Species {
  struct Curve {
    shape::Formula formula;
    Doubles parameters;
    double scale;
    explicit Curve(Table& t)
        : formula(read_shape(t)), parameters(t.list<double>()), scale(t.number()) {}
  };

  struct Factor {
    std::vector<Curve> curves;
    explicit Factor(Table& t) : curves(t.list<Curve>()) {}
  };

  double events;
  std::vector<Factor> factors;
  explicit Species(Table& t) : events(t.number()), factors(t.list<Factor>()) {}

  double density(const double* x, const std::vector<Range>& ranges) const {
    double product = 1;
    for (std::size_t j = 0; j < factors.size(); ++j) {
      double sum = 0;
      for (const Curve& c : factors[j].curves)
        sum += c.formula(x[j], ranges[j], c.parameters) * c.scale;
      product *= sum;
    }
    return std::max(product, 1e-100);
  }
};

// sWeights or COWs: species s weighs sum_k matrix[s][k] term_k / sum_j yield_j density_j.
struct Weights {
  struct Term {  // a species' density times a power of each variable, mapped to [-1, 1]
    std::size_t species;
    Doubles powers;
    explicit Term(Table& t) : species(t.index()), powers(t.list<double>()) {}
  };

  struct Mixture {
    std::vector<Species> species;
    explicit Mixture(Table& t) : species(t.list<Species>()) {}
  };

  struct Replica {  // what it takes of each nudged mixture's change, and adds to the matrix
    Doubles amplitudes;
    std::vector<Doubles> matrix;
    explicit Replica(Table& t) : amplitudes(t.list<double>()), matrix(t.list<Doubles>()) {}
  };

  std::vector<Range> ranges;
  Mixture mixture;
  std::vector<Term> terms;
  std::vector<Doubles> matrix;
  std::vector<Mixture> nudged;
  std::vector<Replica> replicas;
  explicit Weights(Table& t)
      : ranges(t.list<Range>()), mixture(t), terms(t.list<Term>()), matrix(t.list<Doubles>()),
        nudged(t.list<Mixture>()), replicas(t.list<Replica>()) {}

  std::size_t species() const { return matrix.size(); }

  bool covers(const double* x) const {
    for (const Range& range : ranges)
      if (!range.holds(*x++)) return false;
    return true;
  }

  // Each term over the sum of yield times density.
  Doubles ratios(const Mixture& m, const double* x) const {
    Doubles densities, result;
    double all = 0;
    for (const Species& one : m.species) {
      densities.push_back(one.density(x, ranges));
      all += one.events * densities.back();
    }
    for (const Term& term : terms) {
      result.push_back(densities[term.species] / std::max(all, 1e-200));
      for (std::size_t j = 0; j < ranges.size(); ++j)
        for (int n = 0; n < term.powers[j]; ++n) result.back() *= ranges[j].centred(x[j]);
    }
    return result;
  }

  static double dot(const Doubles& a, const Doubles& b) {
    double sum = 0;
    for (std::size_t k = 0; k < a.size(); ++k) sum += a[k] * b[k];
    return sum;
  }

  double operator()(const double* x, std::size_t wanted) const {
    return dot(matrix[wanted], ratios(mixture, x));
  }

  Doubles in_replicas(const double* x, std::size_t wanted) const {
    const Doubles own = ratios(mixture, x);
    const double nominal = dot(matrix[wanted], own);
    Doubles changes, result;
    for (const Mixture& m : nudged) changes.push_back(dot(matrix[wanted], ratios(m, x)) - nominal);
    for (const Replica& r : replicas)
      result.push_back(nominal + dot(r.amplitudes, changes) + dot(r.matrix[wanted], own));
    return result;
  }
};
