// The whole public API.
#pragma once

#include "tenon/engine.h"
#include "tenon/error.h"
#include "tenon/gpu.h"
#include "tenon/inspect.h"
#include "tenon/logger.h"
#include "tenon/model.h"
#include "tenon/network.h"
#include "tenon/options.h"
#include "tenon/plugin_registry.h"
#include "tenon/precision.h"
#include "tenon/tensor.h"
#include "tenon/verify.h"
