"""Lightning modules, their data and the callbacks that decide when to measure."""
