#pragma once

#include "twinkern/electrostatics.hpp"
#include "twinkern/entropy.hpp"
#include "twinkern/gemv.hpp"
#include "twinkern/nbody.hpp"
#include "twinkern/poisson.hpp"
#include "twinkern/rows.hpp"
#include "twinkern/texture.hpp"
