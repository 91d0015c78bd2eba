"""`ukbench tune`: the search for a kernel's parameters, and what a machine keeps of it."""
