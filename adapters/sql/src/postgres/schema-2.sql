-- What version 2 adds to schema.sql.

-- Each hub's clock for retention, which a leap of the system's does not move.
CREATE TABLE retention (
  store text PRIMARY KEY,
  time bigint NOT NULL,         -- nanoseconds since 1970 UTC
  trust bigint NOT NULL,        -- for how many nanoseconds it outweighs a system clock that is behind
  is_compared boolean NOT NULL  -- whether it has been compared with another node's clock
);

-- A source's store may have been wiped or restored. Its samples above this version, up to this
-- arrival, give way to any that come later.
CREATE TABLE resets (
  source integer NOT NULL,  -- sources.id
  id bigint NOT NULL,
  version bigint NOT NULL,
  arrival bigint NOT NULL,  -- 0 if it had none above the version
  PRIMARY KEY (source, id)
);

-- A source's samples of these points and times are not taken again, unless they are written later.
CREATE TABLE deletions (
  source integer NOT NULL,  -- sources.id
  pattern text NOT NULL,
  first bigint NOT NULL,
  last bigint NOT NULL,
  version bigint NOT NULL,  -- the highest that was deleted
  bound bigint NOT NULL,    -- the same, or that of a later reset if it is lower
  PRIMARY KEY (source, last, first, pattern, version)
);

-- How far a hub's sink, or a copy, has read in the order of arrival.
CREATE TABLE bookmarks (
  store text NOT NULL,
  name text NOT NULL,
  place bytea NOT NULL,
  PRIMARY KEY (store, name)
);

UPDATE state SET version = 2;
