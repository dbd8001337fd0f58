#include "twinkern/entropy.hpp"

#include "call.hpp"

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

void bind_options(nb::module_& module) {
  nb::enum_<Border>(module, "Border")
      .value("crop", Border::crop)
      .value("symmetric", Border::symmetric)
      .value("wrap", Border::wrap);
  nb::enum_<Bins::Rule>(module, "BinRule")
      .value("automatic", Bins::Rule::automatic)
      .value("distinct", Bins::Rule::distinct)
      .value("equal", Bins::Rule::equal);
  nb::class_<Window>(module, "Window")
      .def(nb::init<std::int64_t>())
      .def(nb::init<Shape>())
      .def(nb::init<ConstArrayView>());

  // Dask sends summaries between processes.
  using Pickled = std::tuple<std::uint64_t, std::uint64_t, bool, std::vector<std::uint64_t>>;
  nb::class_<ValueSummary>(module, "ValueSummary")
      .def(nb::init<>())
      .def("merge", &ValueSummary::merge)
      .def("__getstate__",
           [](const ValueSummary& self) {
             return Pickled{self.least, self.greatest, self.fractional, self.distinct};
           })
      .def("__setstate__", [](ValueSummary* self, const Pickled& state) {
        const auto& [least, greatest, fractional, distinct] = state;
        new (self) ValueSummary{least, greatest, fractional, distinct};
      });
  bind_struct<Bins>(module, "Bins")
      .def_rw("rule", &Bins::rule)
      .def_rw("count", &Bins::count)
      .def_rw("range", &Bins::range)
      .def_rw("whole", &Bins::whole);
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
      .def_rw("whole_shape", &EntropyOptions::whole_shape);
}

}  // namespace

void bind_entropy(nb::module_& module) {
  bind_options(module);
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
