-- Settings: their defaults are in the view, and the table holds only what was changed.

CREATE OR REPLACE VIEW @extschema@.bp_setting AS
SELECT known.name, coalesce(s.value, known.value) AS value
FROM (VALUES ('retention', '90 days'), ('wake', 'on')) known (name, value)
LEFT JOIN @extschema@._bp_setting s ON s.name = known.name;

COMMENT ON VIEW @extschema@.bp_setting IS 'Each setting and the value in force. Change one with bp_set.';

CREATE OR REPLACE FUNCTION @extschema@._bp_setting_of(setting text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT s.value FROM @extschema@.bp_setting s WHERE s.name = setting);
END
$$;

CREATE OR REPLACE FUNCTION @extschema@.bp_set(name text, value text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM @extschema@._bp_check_choice('name', name, ARRAY(SELECT s.name FROM @extschema@.bp_setting s ORDER BY 1));
    IF value IS NULL THEN
        DELETE FROM @extschema@._bp_setting s WHERE s.name = bp_set.name;
        RETURN;
    END IF;

    CASE name
        WHEN 'retention' THEN PERFORM @extschema@._bp_check_span('value', value, '100 years'::interval);
        WHEN 'wake' THEN PERFORM @extschema@._bp_check_choice('value', value, ARRAY['on', 'off']);
    END CASE;
    INSERT INTO @extschema@._bp_setting (name, value) VALUES (name, value)
    ON CONFLICT ON CONSTRAINT _bp_setting_pkey DO UPDATE SET value = excluded.value;
END
$$;

COMMENT ON FUNCTION @extschema@.bp_set IS 'Changes a setting in bp_setting. A NULL value restores its default.';
