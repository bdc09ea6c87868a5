-- The made-up next version, for the upgrade tests: a new function, and one that is replaced.

CREATE OR REPLACE FUNCTION @extschema@._bp_counted() RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT sum(c.devices)::bigint FROM @extschema@._bp_census c
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_quote(value text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT quote_nullable(left(value, 60))
$$;
