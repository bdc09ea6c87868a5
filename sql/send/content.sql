-- Rendering a type's content into the text that one user reads.

-- Returns the templates of some content in the language of a profile, which may be NULL. Each field comes from the most
-- exact locale that has it: for "pt-BR" from "pt-br", then "pt", then "default".
CREATE OR REPLACE FUNCTION localised_templates(content jsonb, profile jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    templates jsonb := coalesce(content -> 'default', '{}');
    locale text;
BEGIN
    IF profile ? 'locale' AND content - 'default' <> '{}' THEN
        FOREACH locale IN ARRAY matching_locales(content, lower(profile ->> 'locale' COLLATE "C")) LOOP
            templates := templates || coalesce(content -> locale, '{}');
        END LOOP;
    END IF;
    RETURN templates;
END
$$;

-- The values that a template's placeholders may refer to.
CREATE OR REPLACE FUNCTION template_context(owner_id text, profile jsonb, data jsonb) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('data', data, 'user', coalesce(profile, '{}') || jsonb_build_object('id', owner_id));

-- Returns a message's options, with an email's html and unsubscribeUrl rendered from the templates unless the
-- options already have them.
CREATE OR REPLACE FUNCTION render_email(options jsonb, templates jsonb, context jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN options || jsonb_build_object('email', jsonb_strip_nulls(jsonb_build_object(
        'html', nullif(render_template(templates ->> 'html', context, 'html'), ''),
        'unsubscribeUrl', nullif(render_template(templates ->> 'unsubscribeUrl', context, 'unsubscribeUrl'), '')
    ) || jsonb_strip_nulls(coalesce(nullif(options -> 'email', '[]'), '{}'))));
END
$$;

-- Returns a message as one user reads it: whatever the caller left out is rendered from the type's content. `data` is
-- the message's data, which a message that shares its content does not have itself.
CREATE OR REPLACE FUNCTION personalised(message bp_notification, data jsonb, definition jsonb) RETURNS bp_notification
LANGUAGE plpgsql STABLE AS $$
DECLARE
    profile CONSTANT jsonb := (SELECT u.profile FROM user_profile u WHERE u.user_id = message.user_id);
    templates CONSTANT jsonb := localised_templates(definition -> 'content', profile);
    context CONSTANT jsonb := template_context(message.user_id, profile, data);
BEGIN
    -- A push must have a title, so one that renders as empty falls back to the type's label, or else its name.
    message.title := coalesce(
        message.title,
        nullif(render_title(templates ->> 'title', context), ''),
        definition ->> 'label', message.type);
    message.body := coalesce(message.body, nullif(render_template(templates ->> 'body', context, 'body'), ''));
    message.url := coalesce(message.url, nullif(render_template(templates ->> 'url', context, 'url'), ''));
    message.bytes := message.bytes + octet_length(concat(message.title, message.body, message.url));
    IF 'email' = ANY (message.channels) THEN
        message.options := render_email(message.options, templates, context);
        message.bytes := message.bytes + octet_length(message.options::text);
    END IF;
    RETURN message;
END
$$;
