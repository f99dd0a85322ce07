"""The devices' rules once more, an element at a time in Python integers, to check what no figure covers."""

import math

MASK = 2**32 - 1


def block(seed, counter, thread):
    x, key = [counter & MASK, counter >> 32 & MASK, thread & MASK, thread >> 32], [seed & MASK, seed >> 32]
    for _ in range(10):
        a, b = 0xD2511F53 * x[0], 0xCD9E8D57 * x[2]
        x = [b >> 32 ^ x[1] ^ key[0], b & MASK, a >> 32 ^ x[3] ^ key[1], a & MASK]
        key = [(key[0] + 0x9E3779B9) & MASK, (key[1] + 0xBB67AE85) & MASK]
    return x


def random_bits(seed, offset, sizes, number, lanes=4, cap=624):
    """The 32 or 64 bits of one element of a tensor that is cut into blocks of these sizes."""

    def threads(m):
        return 256 * max(1, min(math.ceil(m / 256), cap))

    def cost(m):
        return 4 * -(-m // (lanes * threads(m)))

    offset += cost(sum(sizes)) if len(sizes) > 1 else 0
    for m in sizes:
        if number < m:
            t = threads(m)
            words, lane = block(seed, offset // 4 + number // (lanes * t), number % t), number // t % lanes
            return words[lane] if lanes == 4 else words[2 * lane] << 32 | words[2 * lane + 1]
        number, offset = number - m, offset + cost(m)
    raise IndexError(number)


def randperm(seed, n):
    """For n below 256, on either side. Returns the permutation and the longest run of equal keys."""
    bits = math.ceil(math.log2(n - (6 * n * n + 1) / (12 * math.log(0.9))))
    keys = [(random_bits(seed, 0, [n], i, lanes=2) % MASK - 2**31) % 2**bits for i in range(n)]
    order, longest = sorted(range(n), key=keys.__getitem__), 1
    for t, key in enumerate(sorted(keys)):
        if t == sorted(keys).index(key):
            longest = max(longest, keys.count(key))
            for step, j in enumerate(range(keys.count(key) - 1, 0, -1)):
                other = t + block(seed, 1 + step // 4, t)[step % 4] % (j + 1)
                order[t + j], order[other] = order[other], order[t + j]
    return order, longest
