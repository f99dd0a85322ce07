"""Mixtures of experts: choosing each token's experts, sorting tokens by expert, and merging them again."""
