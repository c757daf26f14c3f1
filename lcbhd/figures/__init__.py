"""The papers' result figures, from any weights and images: heat maps, and boxes side by side."""
