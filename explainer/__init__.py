"""Why a decision fired. Pure and seeded: it takes arrays and callables."""
