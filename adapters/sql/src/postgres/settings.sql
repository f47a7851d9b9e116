SET search_path = postroad;
SET default_transaction_isolation = 'read committed';
-- The store lets go of samples once they are here. Any other level is at least as strong as `local`.
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off';
-- A hub that is cut off must not keep its locks from the others.
SET idle_in_transaction_session_timeout = '30s';
SET tcp_keepalives_idle = 15;
SET tcp_keepalives_interval = 5;
SET tcp_keepalives_count = 3;
SET tcp_user_timeout = '30s';
SET statement_timeout = '55s';
-- TimescaleDB limits how much one statement may decompress, which would refuse a late sample. Each
-- statement here is bounded anyway. A limit that the server's owner has chosen is left alone.
SELECT set_config(name, '0', false) FROM pg_settings
WHERE name = 'timescaledb.max_tuples_decompressed_per_dml_transaction' AND source = 'default';
-- Every query here follows an index for a bounded way, whatever the statistics say.
SET plan_cache_mode = force_custom_plan;
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET jit = off;
