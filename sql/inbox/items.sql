-- Adding items to users' inboxes. An item has the same id as its notification.

-- Adds an item for each of these new deliveries that is to the inbox.
CREATE OR REPLACE FUNCTION add_inbox_items(deliveries delivery_summary[]) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    WITH added AS (
        INSERT INTO inbox_item (notification_id, position, user_id, type, created_at)
        SELECT d.notification_id, d.id, d.user_id, d.type, d.created_at FROM unnest(deliveries) d
        WHERE d.channel = 'inApp' AND d.status = 'delivered'
        RETURNING notification_id
    )
    INSERT INTO inbox_change (notification_id, change) SELECT a.notification_id, 'created' FROM added a;
END
$$;
