-- Samples that may meet others, or be rejected, are loaded here first.
CREATE TEMPORARY TABLE incoming (
  time timestamptz, value double precision, bits bigint, quality bigint, version bigint,
  arrival bigint, point integer, nanos smallint, kind smallint, text text, raw bytea,
  place integer PRIMARY KEY
) ON COMMIT DELETE ROWS;

-- Adds those rows, and returns the ones that are rejected for good, which it finds by halving.
-- The latest write wins. A sample that comes again unchanged is no new arrival, unless its row is
-- from before a reset, and must now be told from those.
CREATE FUNCTION pg_temp.put(low integer, high integer) RETURNS TABLE (rejected integer, cause text)
LANGUAGE plpgsql AS $$
BEGIN
  BEGIN
    INSERT INTO samples AS was (time, value, bits, quality, version, arrival, point, nanos, kind, text, raw)
    SELECT time, value, bits, quality, version, arrival, point, nanos, kind, text, raw
    FROM incoming WHERE place BETWEEN low AND high
    ON CONFLICT (point, time, nanos) DO UPDATE SET
      arrival = CASE WHEN (was.value, was.bits, was.quality, was.kind, was.text, was.raw)
        IS DISTINCT FROM (excluded.value, excluded.bits, excluded.quality, excluded.kind, excluded.text, excluded.raw)
        OR EXISTS (SELECT FROM points JOIN resets USING (source)
          WHERE points.id = was.point AND was.arrival <= resets.arrival)
        THEN excluded.arrival ELSE was.arrival END,
      value = excluded.value, bits = excluded.bits, quality = excluded.quality, kind = excluded.kind,
      text = excluded.text, raw = excluded.raw, version = excluded.version
    WHERE excluded.version > was.version OR excluded.version = was.version
      AND (was.value, was.bits, was.quality, was.kind, was.text, was.raw)
      IS DISTINCT FROM (excluded.value, excluded.bits, excluded.quality, excluded.kind, excluded.text, excluded.raw)
      OR EXISTS (SELECT FROM points JOIN resets USING (source)
        WHERE points.id = was.point AND was.version > resets.version AND was.arrival <= resets.arrival);
    RETURN;
  EXCEPTION WHEN OTHERS OR assert_failure THEN
    -- These are faults of the server, the session or the schema, which no sample is to blame for. A
    -- trigger or an extension may reject a sample with any other code.
    IF SQLSTATE ~ '^(08|0B|0L|0P|25|26|28|2D|3B|3D|3F|40|42|53|55|57|58|72|F0|HV|XX)'
      AND SQLSTATE NOT IN ('53400', '55000') THEN
      RAISE;
    END IF;
    cause := SQLERRM;
  END;
  IF low = high THEN
    rejected := low;
    RETURN NEXT;
  ELSE
    RETURN QUERY SELECT * FROM pg_temp.put(low, (low + high) / 2);
    RETURN QUERY SELECT * FROM pg_temp.put((low + high) / 2 + 1, high);
  END IF;
END $$;
