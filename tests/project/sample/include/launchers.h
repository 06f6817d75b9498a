#pragma once

namespace sample {
int pick_sm80();
int pick_sm90a();
int late();
}  // namespace sample
