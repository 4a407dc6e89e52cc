"""The Triton kernels of the KAN layer, for the terms of any basis.

A row is one channel of one patch. Masked loads cut the patches and fill them with zeros, so no rearranged
copy is made. A layer with few outputs runs on the `small` kernels, where a lane holds a row and the weights
are scalars. Any other runs on the `large` ones, where each term is the left operand of a product, and so stays
in registers. Programs write sums of their own, with no atomics, so that results repeat exactly.

A map is (address, strides), and `extent` is (rows, channels, height, width). `L` is a `Layer`.
After its `L.terms` terms comes the constant 1, whose weights have the gradient of the bias. Spare rows and
features repeat true ones, since a formula need not be finite at zero.
"""
# mypy: disable-error-code="no-untyped-def, assignment, var-annotated, misc"

import triton
import triton.language as tl

from .layer import columns_of, entries_of, evaluate_term, store_table_sums


@triton.jit
def _span(block, SIZE: tl.constexpr, L: tl.constexpr):
    return tl.cast(block, L.index_type) * SIZE + tl.arange(0, SIZE)


@triton.jit
def _address(tensor, rows, features, extent, COUNT: tl.constexpr, L: tl.constexpr):
    """Where these features of these rows lie, and which do lie in the map. Features stop at the last of COUNT."""
    data, strides = tensor
    count, channels, height, width = extent
    features = tl.minimum(features, COUNT - 1).to(L.index_type)
    if L.patch == 0:
        return data + (rows * strides[1] + features * strides[3]), rows < count
    else:
        down, across = tl.cdiv(height, L.patch), tl.cdiv(width, L.patch)
        if L.channels_last:  # rows follow the order of memory
            patch = rows // channels
            image, channel = patch // across // down, rows % channels
        else:
            patch = rows
            image, channel = rows // across // down // channels, rows // across // down % channels
        top, left = patch // across % down * L.patch, patch % across * L.patch
        corner = image * strides[0] + channel * strides[1] + top * strides[2] + left * strides[3]
        y, x = features // L.patch, features % L.patch
        inside = (rows < count) & (y < height - top) & (x < width - left)
        return data + (corner + (y * strides[2] + x * strides[3])), inside


@triton.jit
def _load(tensor, rows, features, extent, COUNT: tl.constexpr, L: tl.constexpr):
    address, inside = _address(tensor, rows, features, extent, COUNT, L)
    return tl.load(address, inside, 0.0).to(tl.float32)


@triton.jit
def _store(tensor, values, rows, features, extent, COUNT: tl.constexpr, L: tl.constexpr):
    address, inside = _address(tensor, rows, features, extent, COUNT, L)
    tl.store(address, values.to(address.dtype.element_ty), inside & (features < COUNT))


@triton.jit
def small_forward(x_map, out_map, extent, table, weight, bias, L: tl.constexpr, ROWS: tl.constexpr):
    """One program for each tile of rows. `weight` is (features, terms, outputs)."""
    rows = _span(tl.program_id(0), ROWS, L)
    totals = ()
    for o in tl.static_range(L.outputs):
        start = _load(x_map, rows, o, extent, L.features, L) if L.patch else tl.zeros((ROWS,), tl.float32)
        totals += (start + tl.load(bias + o),)
    for feature in range(L.features):
        x = _load(x_map, rows, feature, extent, L.features, L)
        for term in tl.static_range(L.terms):
            value = evaluate_term(term, x, table, feature, x, x, L)[0]
            weights, added = weight + (feature * L.terms + term) * L.outputs, ()
            for o in tl.static_range(L.outputs):
                added += (tl.fma(value, tl.load(weights + o), totals[o]),)
            totals = added
    for o in tl.static_range(L.outputs):
        _store(out_map, totals[o], rows, o, extent, L.outputs, L)


@triton.jit
def small_backward(
    x_map,
    grad_map,
    dx_map,
    extent,
    table,
    weight,
    table_sums,
    weight_sums,
    L: tl.constexpr,
    ROWS: tl.constexpr,
):
    """One program for each feature and share of the rows. Each lane keeps its sums in registers to the end."""
    feature, share = tl.program_id(0), tl.program_id(1).to(tl.int64)
    zeros = tl.zeros((ROWS,), tl.float32)
    first_x = _load(x_map, tl.zeros((1,), L.index_type), feature, extent, L.features, L)
    weights = ()
    for at in tl.static_range(L.terms * L.outputs):
        weights += (tl.load(weight + feature * L.terms * L.outputs + at),)
    d_weight, d_table = (zeros,) * ((L.terms + 1) * L.outputs), (zeros,) * (L.terms * L.width)
    for tile in range(tl.program_id(1), tl.cdiv(extent[0], ROWS), tl.num_programs(1)):
        rows = _span(tile, ROWS, L)
        x = _load(x_map, rows, feature, extent, L.features, L)
        if L.has_spare_rows:
            x = tl.where(rows < extent[0], x, first_x)
        dx = _load(grad_map, rows, feature, extent, L.outputs, L) if L.patch else zeros
        grads, new_weight, new_table = (), (), ()
        for o in tl.static_range(L.outputs):
            grads += (_load(grad_map, rows, o, extent, L.outputs, L),)
        for term in tl.static_range(L.terms):
            seed = grads[0] * weights[term * L.outputs]
            for o in tl.static_range(1, L.outputs):
                seed = tl.fma(grads[o], weights[term * L.outputs + o], seed)
            results = evaluate_term(term, x, table, feature, seed, dx, L)
            dx = results[1]
            for o in tl.static_range(L.outputs):
                new_weight += (tl.fma(results[0], grads[o], d_weight[term * L.outputs + o]),)
            for k in tl.static_range(L.width):
                new_table += (d_table[term * L.width + k] + results[2 + k],)
        for o in tl.static_range(L.outputs):
            new_weight += (d_weight[L.terms * L.outputs + o] + grads[o],)
        d_weight, d_table = new_weight, new_table
        _store(dx_map, dx, rows, feature, extent, L.features, L)
    weight_sums += (share * L.features + feature) * (L.terms + 1) * L.outputs
    for at in tl.static_range((L.terms + 1) * L.outputs):
        tl.store(weight_sums + at, tl.sum(d_weight[at]))
    for term in tl.static_range(L.terms):
        totals = ()
        for k in tl.static_range(L.width):
            totals += (tl.sum(d_table[term * L.width + k]),)
        store_table_sums(
            table_sums + share * (L.terms * L.table_width * L.features),
            totals,
            term,
            columns_of(term, L),
            feature,
            L,
        )


@triton.jit
def _weights(weight, term, features, outputs, L: tl.constexpr):
    """For the large kernels, `weight` is (terms + 1, features, outputs), padded with zeros to whole blocks."""
    return tl.load(
        weight + (tl.cast(term, L.index_type) * L.padded_features + features) * L.padded_outputs + outputs
    )


@triton.jit
def large_forward(
    x_map,
    out_map,
    extent,
    table,
    weight,
    bias,
    L: tl.constexpr,
    ROWS: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
):
    """One program for each tile of rows and block of outputs. Products take the dtype of `weight`."""
    rows, outputs = _span(tl.program_id(0), ROWS, L)[:, None], _span(tl.program_id(1), OUTPUTS, L)[None, :]
    total = tl.zeros((ROWS, OUTPUTS), tl.float32)
    for block in range(tl.cdiv(L.features, INPUTS)):
        features = _span(block, INPUTS, L)
        x = _load(x_map, rows, features[None, :], extent, L.features, L)
        for term in tl.static_range(L.terms):
            value = evaluate_term(term, x, table, features[None, :], x, x, L)[0]
            weights = _weights(weight, term, features[:, None], outputs, L)
            total = tl.dot(value.to(weights.dtype), weights, total, input_precision=L.precision)
    total += tl.load(bias + outputs, outputs < L.outputs)
    if L.patch:
        total += _load(x_map, rows, outputs, extent, L.features, L)
    _store(out_map, total, rows, outputs, extent, L.outputs, L)


@triton.jit
def large_input_gradient(
    x_map,
    grad_map,
    dx_map,
    extent,
    table,
    weight,
    L: tl.constexpr,
    ROWS: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
):
    """One program for each block of features and tile of rows. A tile's blocks find its gradient in the cache."""
    blocks = tl.cdiv(L.features, INPUTS)
    rows = _span(tl.program_id(0) // blocks, ROWS, L)[:, None]
    features = _span(tl.program_id(0) % blocks, INPUTS, L)[None, :]
    x = _load(x_map, rows, features, extent, L.features, L)
    dx = tl.zeros((ROWS, INPUTS), tl.float32)
    for block in range(tl.cdiv(L.outputs, OUTPUTS)):
        outputs = _span(block, OUTPUTS, L)
        grad = _load(grad_map, rows, outputs[None, :], extent, L.outputs, L).to(weight.dtype.element_ty)
        for term in tl.static_range(L.terms):
            seed = tl.dot(
                grad, _weights(weight, term, features, outputs[:, None], L), input_precision=L.precision
            )
            dx = evaluate_term(term, x, table, features, seed, dx, L)[1]
    if L.patch:
        dx += _load(grad_map, rows, features, extent, L.outputs, L)
    _store(dx_map, dx, rows, features, extent, L.features, L)


@triton.jit
def large_parameter_gradient(
    x_map,
    grad_map,
    extent,
    table,
    weight,
    table_sums,
    weight_sums,
    L: tl.constexpr,
    ROWS: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
):
    """One program for each term and block of features, block of outputs, and share of the rows.

    Blocks are (feature, row), so that a sum across rows stays within a few lanes. The terms of a share run
    side by side, and find its tiles in the cache.
    """
    term, share = tl.program_id(0) % (L.terms + 1), tl.program_id(2).to(tl.int64)
    features, outputs = (
        _span(tl.program_id(0) // (L.terms + 1), INPUTS, L),
        _span(tl.program_id(1), OUTPUTS, L)[None, :],
    )
    kind, columns = 0, (0,) * L.reads
    for each in tl.static_range(L.terms + 1):  # constants cannot be indexed at run time
        kind, chosen = tl.where(term == each, L.kinds[each], kind), ()
        for k in tl.static_range(L.reads):
            chosen += (tl.where(term == each, L.columns[each][k], columns[k]),)
        columns = chosen
    entries, weights = (
        entries_of(table, columns, features[:, None], L),
        _weights(weight, term, features[:, None], outputs, L),
    )
    first_x = _load(x_map, tl.zeros((1, 1), L.index_type), features[:, None], extent, L.features, L)
    d_weight, d_table = tl.zeros((INPUTS, OUTPUTS), tl.float32), (tl.zeros((INPUTS,), tl.float32),) * L.width
    for KIND in tl.static_range(L.kind_count):
        if kind == KIND:  # outside the loop: a branch inside it would send the blocks through shared memory
            for tile in range(tl.program_id(2), tl.cdiv(extent[0], ROWS), tl.num_programs(2)):
                rows = _span(tile, ROWS, L)
                x = _load(x_map, rows[None, :], features[:, None], extent, L.features, L)
                if L.has_spare_rows:
                    x = tl.where(rows[None, :] < extent[0], x, first_x)
                grad = _load(grad_map, rows[:, None], outputs, extent, L.outputs, L).to(weights.dtype)
                seed = tl.dot(weights, tl.trans(grad), input_precision=L.precision)
                if L.width > 0 and L.has_tensor_cores:
                    x = tl.fma(
                        seed, 0.0, x
                    )  # into the registers of the product, or the term is computed twice
                results, added = L.functions[KIND](x, entries, seed, x), ()
                for k in tl.static_range(L.width):
                    added += (d_table[k] + tl.sum(results[2 + k], 1),)
                d_table = added
                d_weight = tl.dot(results[0].to(weights.dtype), grad, d_weight, input_precision=L.precision)
    at = ((share * L.features + features[:, None]) * (L.terms + 1) + term) * L.outputs + outputs
    tl.store(weight_sums + at, d_weight, (features[:, None] < L.features) & (outputs < L.outputs))
    table_sums += (share * tl.num_programs(1) + tl.program_id(1)) * (L.terms * L.table_width * L.features)
    store_table_sums(table_sums, d_table, term, columns, features, L)
