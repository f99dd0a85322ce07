"""Matrix products, plain, quantised and grouped."""
