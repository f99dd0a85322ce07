// What upstream's macros mean, as far as the table cares. The preprocessor reads this before each file,
// in place of the headers that the file includes. Any other macro is taken to return, perhaps, anything.
//
// `unknown` is never defined, so both of its branches are taken. `failure()` marks a check that failed.

// op-plugin chooses code by PyTorch's version. CURRENT_VERSION is its minor number.
#define V1R11 0
#define V2R1 1
#define V2R2 2
#define V2R3 3
#define V2R4 4
#define V2R5 5
#define V2R6 6
#define V2R7 7
#define V2R8 8
#define V2R9 9
#define V2R10 10
#define V2R11 11
#define V2R12 12
#define V2R13 13
#define V2R14 14
#define V2R15 15
#define VERSION_NEWEST 99
#define VERSION_BETWEEN(first, last) (first <= CURRENT_VERSION && CURRENT_VERSION <= last)

#define REQUIRE(condition, ...) { if (!(condition)) { failure(); __VA_ARGS__; } }

// op-plugin
#define TORCH_CHECK(condition, ...) REQUIRE(condition, throw error)
#define TORCH_CHECK_INDEX TORCH_CHECK
#define TORCH_CHECK_NOT_IMPLEMENTED TORCH_CHECK
#define TORCH_CHECK_TYPE TORCH_CHECK
#define TORCH_CHECK_VALUE TORCH_CHECK
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ERROR(...) TORCH_CHECK(false)
#define EXEC_NPU_CMD(name, ...) launch(#name, __VA_ARGS__)
#define EXEC_NPU_CMD_SYNC EXEC_NPU_CMD
#define EXEC_NPU_NO_FORMAT_CHECK_CMD EXEC_NPU_CMD
#define DO_COMPATIBILITY(name, ...) { if (!check_aclnn_kernel_available(#name)) return __VA_ARGS__; }
#define DO_COMPATIBILITY_COMMON DO_COMPATIBILITY
#define DO_MATMUL_COMPATIBILITY(tiled, plain, a, b, ...) DO_COMPATIBILITY(plain, __VA_ARGS__)

// CANN
#define OP_LOGE(...) failure()
#define OP_CHECK(condition, log, ...) { if (!(condition)) { log; __VA_ARGS__; } }
#define CHECK_RET(condition, status) REQUIRE(condition, return status)
#define CHECK_COND(condition, status, ...) REQUIRE(condition, return status)
#define CHECK_RET_CODE(status, ...) CHECK_RET(status == ACLNN_SUCCESS, status)
#define OP_CHECK_NULL(pointer, ...) REQUIRE((pointer) != nullptr, __VA_ARGS__)
#define OP_CHECK_DTYPE_NOT_SUPPORT(x, types, ...) REQUIRE(CheckType(x->GetDataType(), types), __VA_ARGS__)
#define OP_CHECK_DTYPE_NOT_MATCH(x, type, ...) REQUIRE(x->GetDataType() == type, __VA_ARGS__)
#define OP_CHECK_DTYPE_NOT_SAME(x, y, ...) REQUIRE(x->GetDataType() == y->GetDataType(), __VA_ARGS__)
#define OP_CHECK_RESULT_DTYPE_CAST_FAILED(from, to, ...) REQUIRE(CanCast(from, to), __VA_ARGS__)
#define OP_CHECK_MAX_DIM(x, most, ...) REQUIRE(x->GetViewShape().GetDimNum() <= most, __VA_ARGS__)
#define OP_CHECK_WRONG_DIMENSION(x, rank, ...) REQUIRE(x->GetViewShape().GetDimNum() == rank, __VA_ARGS__)
#define OP_CHECK_MIN_DIM(x, least, ...) REQUIRE(unknown, __VA_ARGS__)
#define OP_CHECK_BROADCAST(x, y, ...) REQUIRE(unknown, __VA_ARGS__)
#define OP_CHECK_BROADCAST_WITH_SHAPE(x, shape, ...) REQUIRE(unknown, __VA_ARGS__)
#define OP_CHECK_BROADCAST_AND_INFER_SHAPE(x, y, shape, ...) REQUIRE(unknown, __VA_ARGS__)
#define OP_CHECK_SHAPE_AND_SCALAR_EQUAL(x, y, ...) REQUIRE(unknown, __VA_ARGS__)
#define OP_CHECK_SHAPE_NOT_EQUAL(x, y, ...) REQUIRE(unknown, __VA_ARGS__)
#define OP_CHECK_SHAPE_NOT_EQUAL_WITH_EXPECTED_SIZE(x, shape, ...) REQUIRE(unknown, __VA_ARGS__)
#define OP_CHECK_TENSORLIST_SIZE_EQUAL(x, y, ...) REQUIRE(unknown, __VA_ARGS__)
#define CHECK_SHAPE_ALL_EQUAL(x, ...) OP_CHECK_MAX_DIM(x, 8, return ACLNN_ERR_PARAM_INVALID)

// These log, or check only that a pointer is one.
#define ACLNN_API
#define ASCEND_LOGD(...)
#define ASCEND_LOGI(...)
#define ASCEND_LOGW(...)
#define CHECK_NOT_NULL(...)
#define CHECK_PARAM_NULLPTR(...)
#define FLOP_COUNT(...)
#define L2_DFX_PHASE_1(...)
#define OP_CHECK_COMM_INPUT(...)
#define OP_CHECK_NO_RETURN(...)
#define OP_EXEC_LOG(...)
#define OP_LOGD(...)
#define OP_LOGI(...)
#define OP_LOGW(...)
#define TORCH_NPU_WARN(...)
#define TORCH_NPU_WARN_ONCE(...)
#define TORCH_WARN(...)
#define TORCH_WARN_ONCE(...)
