// One time step, after cuBLAS has written its matrix product to `all_products`. A thread handles
// unit j of the rows slot, slot + slot_count, and so on.
KERNEL void recurrence(PARAMETERS, GLOBAL_MEM const float* all_products, npy_int32 t, npy_int32 slot_count) {
  const int slot = THREAD_INDEX / H, j = THREAD_INDEX % H;
  const TimeStep now = load_time_step(plan, B, t);
  if (slot >= MIN(slot_count, now.row_count)) return;
  Vectors cell_vectors;
  load_vectors(vectors, j, &cell_vectors);
  for (int r = slot; r < now.row_count; r += slot_count) {
    Unit unit;
    float products[PRODUCTS];
    load_unit(ARGUMENTS, now, r, j, TABLE_ROW(now, r), &unit);
    UNROLL for (int p = 0; p < PRODUCTS; p++)
      products[p] = r < PRODUCT_ROW_COUNT(now) ? all_products[((ga_size)r * PRODUCTS + p) * H + j] : 0;
    update_unit(ARGUMENTS, now, r, j, &unit, &cell_vectors, products);
  }
  store_vector_gradients(ARGUMENTS, slot, j, &cell_vectors);
}
