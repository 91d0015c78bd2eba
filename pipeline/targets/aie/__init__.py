"""AMD's NPUs: on hardware through iree-amd-aie, and simulated. docs/aie.md describes both."""
