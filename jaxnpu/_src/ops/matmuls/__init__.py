"""Matrix products, plain, quantised and grouped. `products.py` lists the operators."""
