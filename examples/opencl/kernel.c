/* An OpenCL layer norm: one work-group for each row, with a tree in local memory. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static char device_name[256];
#define NORMCHECK_DEVICE device_name
#include "normcheck.h"

enum { LANES = 64 };

static const char *source =
    "float total(float own, local float *sums) {\n"
    "    const int lane = get_local_id(0);\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    sums[lane] = own;\n"
    "    for (int reach = get_local_size(0) / 2; reach; reach /= 2) {\n"
    "        barrier(CLK_LOCAL_MEM_FENCE);\n"
    "        if (lane < reach) sums[lane] += sums[lane + reach];\n"
    "    }\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    return sums[0];\n"
    "}\n"
    "kernel void layer_norm(global const float *x, global const float *gamma,\n"
    "                       global const float *beta, global float *y, int width, float epsilon,\n"
    "                       local float *sums) {\n"
    "    const int lane = get_local_id(0), lanes = get_local_size(0);\n"
    "    x += get_group_id(0) * width, y += get_group_id(0) * width;\n"
    "    float sum = 0, squares = 0;\n"
    "    for (int i = lane; i < width; i += lanes) sum += x[i];\n"
    "    const float mean = total(sum, sums) / width;\n"
    "    for (int i = lane; i < width; i += lanes) squares += (x[i] - mean) * (x[i] - mean);\n"
    "    const float rstd = rsqrt(total(squares, sums) / width + epsilon);\n"
    "    for (int i = lane; i < width; i += lanes)\n"
    "        y[i] = (x[i] - mean) * rstd * (gamma ? gamma[i] : 1) + (beta ? beta[i] : 0);\n"
    "}\n";

static cl_context context;
static cl_command_queue queue;
static cl_kernel layer_norm;

/* Once one call has failed, those after it do too. */
static cl_int start(void) {
    cl_platform_id platform = NULL;
    cl_device_id device = NULL;
    cl_int error;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof device_name, device_name, NULL);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    layer_norm = clCreateKernel(program, "layer_norm", &error);
    return error;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "layer_norm")) return nc_unsupported(call, "only layer_norm");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *tensors[4] = {x, nc_input(call, "gamma"), nc_input(call, "beta"), y};
    for (int i = 0; i < 4; i++)
        if (!nc_is(tensors[i], "float32", NULL)) return nc_unsupported(call, "only float32");
    if (!nc_is(x, NULL, "NC") || !nc_is(y, NULL, "NC")) return nc_unsupported(call, "only NC");

    /* y goes to the device too, so that an element which is not written keeps its mark. */
    cl_mem buffers[4] = {NULL};
    for (cl_uint i = 0; i < 4; i++) {
        if (tensors[i])
            buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR,
                                        tensors[i]->count * sizeof(float), tensors[i]->data, NULL);
        clSetKernelArg(layer_norm, i, sizeof(cl_mem), &buffers[i]);
    }
    const cl_int width = (cl_int)x->c;
    const cl_float epsilon = (cl_float)nc_float(call, "epsilon");
    const size_t lanes = LANES, all = x->n * LANES;
    clSetKernelArg(layer_norm, 4, sizeof width, &width);
    clSetKernelArg(layer_norm, 5, sizeof epsilon, &epsilon);
    clSetKernelArg(layer_norm, 6, LANES * sizeof(float), NULL);
    cl_int error = clEnqueueNDRangeKernel(queue, layer_norm, 1, NULL, &all, &lanes, 0, NULL, NULL);
    if (!error)
        error = clEnqueueReadBuffer(queue, buffers[3], CL_TRUE, 0, y->count * sizeof(float),
                                    y->data, 0, NULL, NULL);
    for (int i = 0; i < 4; i++)
        if (buffers[i]) clReleaseMemObject(buffers[i]);
    return error ? nc_error(call, "OpenCL error %d", error) : NC_OK;
}

int main(int argc, char **argv) {
    const cl_int error = start();
    if (error) return fprintf(stderr, "OpenCL does not start: error %d\n", error), 2;
    return nc_main(argc, argv, kernel);
}
