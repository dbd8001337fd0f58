#include "twinkern/entropy.hpp"

#include "call.hpp"
#include "twinkern/texture.hpp"

namespace twinkern::python {
namespace {

/// The map, and the bins that it settled on.
using MapAndBins = std::pair<nb::object, BinsUsed>;

/// `second` is the other input, if the measure has one.
template <auto Run, auto Infer, class... Second>
MapAndBins measure(Call& call, const Second&... second, const Window& window, const EntropyOptions& options,
                   nb::handle out) {
  BinsUsed used;
  nb::object map = call.produce(
      out, [&] { return Infer(call.first(), second..., window, options); },
      [&](const Output& output, const Context& context) {
        used = Run(call.first(), second..., window, output, options, context);
      });
  return {map, used};
}

template <auto Run, auto Infer>
void bind_pair_measure(nb::module_& module, const char* name) {
  define(module, name, &measure<Run, Infer, ConstArrayView>, "call", "b", "window", "options", "out");
}

/// For pickles.
template <class T>
nb::bytes bytes_of(const std::vector<T>& values) {
  return nb::bytes(values.data(), sizeof(T) * values.size());
}

template <class T>
std::vector<T> vector_of(const nb::bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::copy_n(bytes.c_str(), sizeof(T) * values.size(), reinterpret_cast<char*>(values.data()));
  return values;
}

void bind_options(nb::module_& module) {
  nb::enum_<Border>(module, "Border")
      .value("crop", Border::crop)
      .value("symmetric", Border::symmetric)
      .value("wrap", Border::wrap);
  nb::enum_<Bins::Rule>(module, "BinRule")
      .value("automatic", Bins::Rule::automatic)
      .value("distinct", Bins::Rule::distinct)
      .value("equal", Bins::Rule::equal)
      .value("listed", Bins::Rule::listed);
  nb::class_<Window>(module, "Window")
      .def(nb::init<std::int64_t>())
      .def(nb::init<Shape>())
      .def(nb::init<ConstArrayView>());

  // Dask sends summaries between processes.
  using Pair = std::pair<std::uint64_t, std::uint64_t>;
  using Pickled = std::tuple<std::uint64_t, std::uint64_t, bool, std::vector<std::uint64_t>, int, int, bool,
                             Pair, Pair, nb::bytes>;
  nb::class_<ValueSummary>(module, "ValueSummary")
      .def(nb::init<>())
      .def("merge", &ValueSummary::merge)
      .def("__getstate__",
           [](const ValueSummary& self) {
             const auto& [unknown_bits, digit_bits, has_ranks, prefixes, ranks, counts] = self.tails;
             return Pickled{self.least,
                            self.greatest,
                            self.fractional,
                            self.distinct,
                            unknown_bits,
                            digit_bits,
                            has_ranks,
                            Pair{prefixes[0], prefixes[1]},
                            Pair{ranks[0], ranks[1]},
                            bytes_of(counts)};
           })
      .def("__setstate__", [](ValueSummary* self, const Pickled& state) {
        const auto& [least, greatest, fractional, distinct, unknown_bits, digit_bits, has_ranks, prefixes,
                     ranks, bytes] = state;
        const TailSearch tails{unknown_bits,
                               digit_bits,
                               has_ranks,
                               {prefixes.first, prefixes.second},
                               {ranks.first, ranks.second},
                               vector_of<std::uint64_t>(bytes)};
        new (self) ValueSummary{least, greatest, fractional, distinct, tails};
      });
  bind_struct<Bins>(module, "Bins")
      .def_rw("rule", &Bins::rule)
      .def_rw("count", &Bins::count)
      .def_rw("range", &Bins::range)
      .def_rw("whole", &Bins::whole)
      .def_rw("edges", &Bins::edges);
  nb::class_<BinsUsed>(module, "BinsUsed")
      .def_ro("first", &BinsUsed::first)
      .def_ro("second", &BinsUsed::second);
  bind_struct<EntropyOptions>(module, "EntropyOptions")
      .def_rw("bins", &EntropyOptions::bins)
      .def_rw("second_bins", &EntropyOptions::second_bins)
      .def_rw("mask", &EntropyOptions::mask)
      .def_rw("border", &EntropyOptions::border)
      .def_rw("base", &EntropyOptions::base)
      .def_rw("normalized", &EntropyOptions::normalized)
      .def_rw("whole_shape", &EntropyOptions::whole_shape)
      .def_rw("whole_points", &EntropyOptions::whole_points);
}

void bind_histogram(nb::module_& module) {
  nb::enum_<Measure>(module, "Information")
      .value("entropy", Measure::entropy)
      .value("joint", Measure::joint)
      .value("conditional", Measure::conditional)
      .value("mi", Measure::mutual)
      .value("nmi", Measure::normalized);
  nb::class_<Histogram>(module, "Histogram")
      .def(nb::init<>())
      .def_ro("bins", &Histogram::bins)
      .def("merge", &Histogram::merge)
      .def("measure", &Histogram::measure)
      .def("__getstate__", [](const Histogram& self) { return nb::make_tuple(bytes_of(self.entries)); })
      .def("__setstate__", [](Histogram* self, const std::tuple<nb::bytes>& state) {
        new (self) Histogram{vector_of<Histogram::Entry>(std::get<0>(state))};
      });
  define(
      module, "count_bins",
      [](Call& call, Measure measure, const std::optional<ConstArrayView>& b, const EntropyOptions& options) {
        Histogram counts;
        call.run(
            [&](const Context& context) { counts = count_bins(measure, call.first(), b, options, context); });
        return counts;
      },
      "call", "measure", "b", "options");
  define(
      module, "measure_whole",
      [](Call& call, Measure measure, const std::optional<ConstArrayView>& b, const EntropyOptions& options) {
        WholeMeasure found;
        call.run([&](const Context& context) {
          found = measure_whole(measure, call.first(), b, options, context);
        });
        return std::pair(found.value, std::move(found.bins));
      },
      "call", "measure", "b", "options");
  define(
      module, "count_points",
      [](Call& call, const ConstArrayView& b, const EntropyOptions& options) {
        std::int64_t points = 0;
        call.run([&](const Context& context) { points = count_points(call.first(), b, options, context); });
        return points;
      },
      "call", "b", "options");
}

void bind_texture(nb::module_& module) {
  using enum GlcmFeature;
  nb::enum_<GlcmFeature>(module, "GlcmFeature")
      .value("joint_entropy", GlcmFeature::joint_entropy)
      .value("sum_entropy", sum_entropy)
      .value("difference_entropy", difference_entropy)
      .value("imc1", imc1)
      .value("imc2", imc2)
      .value("joint_energy", joint_energy)
      .value("contrast", contrast)
      .value("inverse_difference_moment", inverse_difference_moment)
      .value("correlation", correlation);
  bind_struct<GlcmOptions>(module, "GlcmOptions")
      .def_rw("features", &GlcmOptions::features)
      .def_rw("bins", &GlcmOptions::bins)
      .def_rw("bin_width", &GlcmOptions::bin_width)
      .def_rw("mask", &GlcmOptions::mask)
      .def_rw("border", &GlcmOptions::border)
      .def_rw("distance", &GlcmOptions::distance);
  define(
      module, "local_glcm",
      [](Call& call, const Window& window, const GlcmOptions& options, nb::handle out) {
        Bins levels;
        nb::object maps = call.produce(
            out, [&] { return infer::local_glcm(call.first(), window, options); },
            [&](const Output& output, const Context& context) {
              levels = local_glcm(call.first(), window, output, options, context);
            });
        return std::pair(maps, levels);
      },
      "call", "window", "options", "out");
}

}  // namespace

void bind_entropy(nb::module_& module) {
  bind_options(module);
  bind_histogram(module);
  bind_texture(module);
  define(module, "local_entropy", &measure<local_entropy, infer::local_entropy>, "call", "window", "options",
         "out");
  bind_pair_measure<local_joint_entropy, infer::local_joint_entropy>(module, "local_joint_entropy");
  bind_pair_measure<local_conditional_entropy, infer::local_conditional_entropy>(module,
                                                                                 "local_conditional_entropy");
  bind_pair_measure<local_mutual_information, infer::local_mutual_information>(module,
                                                                               "local_mutual_information");
  define(
      module, "summarise_values",
      [](Call& call, const std::optional<ConstArrayView>& mask, const Bins& bins) {
        ValueSummary summary;
        call.run(
            [&](const Context& context) { summary = summarise_values(call.first(), mask, bins, context); });
        return summary;
      },
      "call", "mask", "bins");
  define(
      module, "direction_bins",
      [](Call& call, std::int64_t bins, nb::handle out) {
        return call.produce(
            out, [&] { return infer::direction_bins(call.first(), bins); },
            [&](const Output& output, const Context& context) {
              direction_bins(call.first(), output, bins, context);
            });
      },
      "call", "bins", "out");
}

}  // namespace twinkern::python
