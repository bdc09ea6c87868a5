-- Templates: {{path}} and {{path | default: "x"}}, expanded once. A value is never itself expanded.

CREATE OR REPLACE FUNCTION @extschema@._bp_placeholder() RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '\{\{\s*([^\s{}|.]+(?:\.[^\s{}|.]+)*)\s*(?:\|\s*default:\s*"([^"]*)"\s*)?\}\}'
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_check_template(argument text, template text, roots text[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    path text;
BEGIN
    PERFORM @extschema@._bp_check_size(argument, octet_length(template), CASE WHEN argument LIKE '%.html' THEN 65536 ELSE 4096 END);
    IF regexp_replace(template, @extschema@._bp_placeholder(), '', 'g') LIKE '%{{%' THEN
        PERFORM @extschema@._bp_fail('invalid', argument, format('%s has a "{{" that starts no placeholder', argument),
            'Write {{data.name}} or {{data.name | default: "text"}}.');
    END IF;
    FOR path IN SELECT m[1] FROM regexp_matches(template, @extschema@._bp_placeholder(), 'g') m LOOP
        IF split_part(path, '.', 1) <> ALL (roots) THEN
            PERFORM @extschema@._bp_fail('invalid', argument,
                format('%s has the unknown path %s', argument, @extschema@._bp_quote(path)),
                format('Start it with %s.', @extschema@._bp_either(roots)));
        ELSIF path ~ '^user\.' AND split_part(path, '.', 2) NOT IN ('id', 'data', 'email', 'phone', 'locale', 'timeZone', 'quietHours') THEN
            PERFORM @extschema@._bp_fail('invalid', argument,
                format('%s has the unknown path %s', argument, @extschema@._bp_quote(path)),
                'Your own values in a profile are under user.data, as in {{user.data.name}}.');
        END IF;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_percent_encode(value text) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(string_agg(
        CASE WHEN c.letter ~ '[A-Za-z0-9_.~-]' THEN c.letter
             ELSE upper(regexp_replace(encode(convert_to(c.letter, 'UTF8'), 'hex'), '..', '%\&', 'g')) END,
        '' ORDER BY c.position), '')
    FROM string_to_table(value, NULL) WITH ORDINALITY c (letter, position)
$$;

-- `field` is where the text lands, which decides how a value is escaped and how long the whole may be.
CREATE OR REPLACE FUNCTION @extschema@._bp_render(template text, context jsonb, field text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_bytes CONSTANT integer := CASE WHEN field IN ('body', 'html') THEN 262144 ELSE 4096 END;
    literals text[];
    rendered text;
    placeholder text[];
    value text;
    done integer := 1;
BEGIN
    IF strpos(template, '{{') = 0 THEN
        RETURN template;
    END IF;
    literals := regexp_split_to_array(template, @extschema@._bp_placeholder());
    rendered := literals[1];
    FOR placeholder IN SELECT regexp_matches(template, @extschema@._bp_placeholder(), 'g') LOOP
        value := left(coalesce(nullif(context #>> string_to_array(placeholder[1], '.'), ''), placeholder[2], ''), max_bytes);
        -- A value that starts a url is that url, or its base. Any other is one part of it.
        IF field IN ('url', 'unsubscribeUrl') AND (done > 1 OR rendered <> '') THEN
            value := @extschema@._bp_percent_encode(value);
        ELSIF field = 'html' THEN
            value := replace(replace(replace(replace(replace(value, '&', '&amp;'), '<', '&lt;'), '>', '&gt;'), '"', '&quot;'), '''', '&#39;');
        END IF;
        done := done + 1;
        rendered := rendered || value || literals[done];
        EXIT WHEN octet_length(rendered) > max_bytes;
    END LOOP;
    RETURN CASE WHEN octet_length(rendered) > max_bytes THEN @extschema@._bp_clip(rendered, max_bytes) ELSE rendered END;
END
$$;

-- A message's options, with the fields of an email that the templates have and the options lack.
CREATE OR REPLACE FUNCTION @extschema@._bp_render_email(options jsonb, templates jsonb, context jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN options || jsonb_build_object('email', jsonb_strip_nulls(jsonb_build_object(
        'html', nullif(@extschema@._bp_render(templates ->> 'html', context, 'html'), ''),
        'unsubscribeUrl', nullif(@extschema@._bp_render(templates ->> 'unsubscribeUrl', context, 'unsubscribeUrl'), '')
    ) || jsonb_strip_nulls(coalesce(options -> 'email', '{}'))));
END
$$;
