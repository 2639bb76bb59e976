#include "base/symbols.h"

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"

objlane_status ol_symbols_load(const char *soname, const ol_symbol *symbols, size_t count,
                               void *table)
{
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return ol_fail(OBJLANE_ERR_UNSUPPORTED, "cannot load %s", dlerror());
    for (size_t i = 0; i < count; i++) {
        if (!dlsym(library, symbols[i].name)) {
            dlclose(library);
            return ol_fail(OBJLANE_ERR_UNSUPPORTED, "%s is too old: it lacks %s", soname,
                           symbols[i].name);
        }
    }
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return OBJLANE_OK;
}
