// A stand-in libcuobjclient.so.1, built against NVIDIA's header, for what the real one cannot do
// without an mlx5 adapter. Its tokens are real ones, with the suffix that older versions append.
// STANDIN_CUOBJECT=throw or hang makes its constructor do that.
#include <cuobjclient.h>
#include <objlane.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <stdexcept>
#include <string>

namespace
{
std::mutex lock;
objlane_client *verbs;
std::set<void *> registered;
std::map<char *, const char *> tokens;
} // namespace

cuObjClient::cuObjClient(CUObjOps_t &, cuObjProto_t)
{
    const char *variable = std::getenv("STANDIN_CUOBJECT");
    std::string behaviour = variable ? variable : "";
    while (behaviour == "hang")
        pause();
    objlane_rdma_options rdma = {};
    rdma.struct_size = sizeof rdma;
    rdma.provider = OBJLANE_RDMA_PROVIDER_VERBS;
    objlane_options options = {};
    options.struct_size = sizeof options;
    options.rdma_options = &rdma;
    if (behaviour == "throw" || objlane_open(&options, &verbs) != OBJLANE_OK)
        throw std::runtime_error("cannot start");
}

cuObjErr_t cuObjClient::cuMemObjGetDescriptor(void *ptr, size_t)
{
    std::lock_guard<std::mutex> guard(lock);
    if (!registered.insert(ptr).second)
        throw std::logic_error("registered twice");
    return CU_OBJ_SUCCESS;
}

cuObjErr_t cuObjClient::cuMemObjPutDescriptor(void *ptr)
{
    std::lock_guard<std::mutex> guard(lock);
    return registered.erase(ptr) ? CU_OBJ_SUCCESS : CU_OBJ_FAIL;
}

cuObjErr_t cuObjClient::cuMemObjGetRDMAToken(void *ptr, size_t size, size_t buffer_offset,
                                             cuObjOpType_t operation, char **desc_str_out)
{
    std::lock_guard<std::mutex> guard(lock);
    char *start = static_cast<char *>(ptr) + buffer_offset;
    auto direction = operation == CUOBJ_GET ? OBJLANE_DIRECTION_GET : OBJLANE_DIRECTION_PUT;
    const char *token = nullptr;
    if (!registered.count(ptr) ||
        objlane_token_create(verbs, start, size, direction, nullptr, &token) != OBJLANE_OK ||
        asprintf(desc_str_out, "%s:%016zx:%016zx", token, reinterpret_cast<size_t>(start), size) <
            0)
        return CU_OBJ_FAIL;
    tokens[*desc_str_out] = token;
    return CU_OBJ_SUCCESS;
}

cuObjErr_t cuObjClient::cuMemObjPutRDMAToken(char *desc_str)
{
    std::lock_guard<std::mutex> guard(lock);
    objlane_status status = objlane_token_release(verbs, tokens.at(desc_str));
    tokens.erase(desc_str);
    std::free(desc_str);
    return status == OBJLANE_OK ? CU_OBJ_SUCCESS : CU_OBJ_FAIL;
}
