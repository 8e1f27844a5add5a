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

  std::vector<Range> ranges;
  std::vector<Species> species;
  std::vector<Term> terms;
  std::vector<Doubles> matrix;
  explicit Weights(Table& t)
      : ranges(t.list<Range>()), species(t.list<Species>()), terms(t.list<Term>()),
        matrix(t.list<Doubles>()) {}

  bool covers(const double* x) const {
    for (const Range& range : ranges)
      if (!range.holds(*x++)) return false;
    return true;
  }

  double operator()(const double* x, std::size_t wanted) const {
    Doubles densities(species.size());
    double all = 0, sum = 0;
    for (std::size_t s = 0; s < species.size(); ++s) {
      densities[s] = species[s].density(x, ranges);
      all += species[s].events * densities[s];
    }
    for (std::size_t k = 0; k < terms.size(); ++k) {
      double term = densities[terms[k].species];
      for (std::size_t j = 0; j < ranges.size(); ++j)
        for (int n = 0; n < terms[k].powers[j]; ++n) term *= ranges[j].centred(x[j]);
      sum += matrix[wanted][k] * term;
    }
    return sum / std::max(all, 1e-200);
  }
};
