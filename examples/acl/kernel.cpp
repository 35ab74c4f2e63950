// Arm Compute Library's NEBatchNormalizationLayer, with its fused activations.
#include <arm_compute/core/Version.h>
#include <arm_compute/runtime/NEON/functions/NEBatchNormalizationLayer.h>
#include <arm_compute/runtime/Tensor.h>

#include <string>

// build_information() starts with the word "arm_compute_version=v20.08".
#define NORMCHECK_LIBRARY library_version().c_str()
static std::string library_version() {
    const std::string information = arm_compute::build_information();
    return information.substr(0, information.find(' '));
}

#include "normcheck.h"

using namespace arm_compute;

// Lends one of normcheck's buffers to the library, so that the guards round it see every write.
class View {
public:
    explicit View(const nc_tensor *source) : present_(source != nullptr) {
        if (!source) return;
        TensorShape shape;  // innermost axis first
        for (int i = 0; i < source->rank; i++) shape.set(i, source->shape[source->rank - 1 - i]);
        const DataType type = nc_is(source, "float16", nullptr) ? DataType::F16 : DataType::F32;
        TensorInfo info(shape, 1, type);
        info.set_data_layout(nc_is(source, nullptr, "NHWC") ? DataLayout::NHWC : DataLayout::NCHW);
        tensor_.allocator()->init(info);
        tensor_.allocator()->import_memory(source->data).throw_if_error();
    }
    Tensor *tensor() { return present_ ? &tensor_ : nullptr; }
    ITensorInfo *info() { return present_ ? tensor_.info() : nullptr; }

private:
    Tensor tensor_;
    bool present_;
};

static ActivationLayerInfo activation_of(nc_call *call) {
    using Function = ActivationLayerInfo::ActivationFunction;
    if (!nc_text(call, "activation")) return {};
    const std::string name = nc_text(call, "activation");
    double args[2] = {0, 0};
    nc_floats(call, "activation_args", args, 2);
    const float first = args[0], second = args[1];
    if (name == "relu") return {Function::RELU};
    // A clamp's upper limit comes first.
    return {first == 0 ? Function::BOUNDED_RELU : Function::LU_BOUNDED_RELU, second, first};
}

static int batch_norm(nc_call *call) {
    if (!nc_is_op(call, "batch_norm")) return nc_unsupported(call, "only batch_norm");
    const nc_tensor *input = nc_input(call, "x"), *output = nc_output(call, "y");
    if (!nc_is(input, "float32", nullptr) && !nc_is(input, "float16", nullptr))
        return nc_unsupported(call, "only float32 and float16");
    if (!nc_is(input, nullptr, "NCHW") && !nc_is(input, nullptr, "NHWC"))
        return nc_unsupported(call, "only NCHW and NHWC");
    if (!nc_is(output, input->dtype, input->layout) ||
        !nc_is(nc_input(call, "mean"), input->dtype, nullptr))
        return nc_unsupported(call, "y and the parameters must be like x");
    const char *activation_name = nc_text(call, "activation");
    if (activation_name && strcmp(activation_name, "relu") && strcmp(activation_name, "clamp"))
        return nc_unsupported(call, "only relu and clamp are fused");

    View x(input), y(output), mean(nc_input(call, "mean")), var(nc_input(call, "var"));
    View beta(nc_input(call, "beta")), gamma(nc_input(call, "gamma"));
    const float epsilon = nc_float(call, "epsilon");
    const ActivationLayerInfo activation = activation_of(call);

    const Status status =
        NEBatchNormalizationLayer::validate(x.info(), y.info(), mean.info(), var.info(),
                                            beta.info(), gamma.info(), epsilon, activation);
    if (!status) return nc_unsupported(call, "%s", status.error_description().c_str());

    NEBatchNormalizationLayer layer;
    layer.configure(x.tensor(), y.tensor(), mean.tensor(), var.tensor(), beta.tensor(),
                    gamma.tensor(), epsilon, activation);
    layer.run();
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, batch_norm); }
