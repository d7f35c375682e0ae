-- For the platform team. Tokens and cost are provider spend; what hits saved is beside them.
CREATE VIEW cachecar_usage_by_namespace AS
SELECT
    installation, namespace, config, day, model, provider,
    sum(requests) AS requests,
    sum(hit * requests) AS hits,
    sum((1 - hit) * input_tokens) AS input_tokens,
    sum((1 - hit) * output_tokens) AS output_tokens,
    sum(hit * (input_tokens + output_tokens)) AS saved_tokens,
    sum((1 - hit) * cost) AS cost,
    sum(hit * cost) AS saved_cost
FROM (
    SELECT
        *,
        DATE '1970-01-01' + CAST(starts / 86400 AS INTEGER) AS day,
        CASE WHEN outcome IN ('exact_hit', 'semantic_hit') THEN 1 ELSE 0 END AS hit,
        CASE WHEN priced > 0 THEN input_cost + output_cost END AS cost
    FROM cachecar_usage_totals JOIN cachecar_usage_scopes ON id = scope
    WHERE grain = 0 AND user_path = '/'
) AS totals
GROUP BY installation, namespace, config, day, model, provider;
