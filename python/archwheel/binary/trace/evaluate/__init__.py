"""Works out values in start-up code without running it."""
