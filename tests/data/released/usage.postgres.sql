CREATE TABLE public.cachecar_usage_scopes (
    id bigint NOT NULL,
    installation text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL COLLATE pg_catalog."C",
    config text NOT NULL COLLATE pg_catalog."C",
    retention bigint NOT NULL,
    log_retention bigint NOT NULL,
    swept bigint NOT NULL
);
CREATE TABLE public.cachecar_usage_totals (
    scope bigint NOT NULL,
    grain bigint NOT NULL,
    starts bigint NOT NULL,
    user_path text NOT NULL COLLATE pg_catalog."C",
    session_id text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL COLLATE pg_catalog."C",
    provider text NOT NULL COLLATE pg_catalog."C",
    provider_type text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL COLLATE pg_catalog."C",
    not_stored text NOT NULL COLLATE pg_catalog."C",
    requests bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    input_cost double precision NOT NULL,
    output_cost double precision NOT NULL,
    priced bigint NOT NULL,
    unpriced bigint NOT NULL,
    shed bigint NOT NULL,
    folded bigint NOT NULL
);
CREATE VIEW public.cachecar_usage_by_namespace AS
 SELECT totals.installation,
    totals.namespace,
    totals.config,
    totals.day,
    totals.model,
    totals.provider,
    sum(totals.requests) AS requests,
    sum((totals.hit * totals.requests)) AS hits,
    sum(((1 - totals.hit) * totals.input_tokens)) AS input_tokens,
    sum(((1 - totals.hit) * totals.output_tokens)) AS output_tokens,
    sum((totals.hit * (totals.input_tokens + totals.output_tokens))) AS saved_tokens,
    sum((((1 - totals.hit))::double precision * totals.cost)) AS cost,
    sum(((totals.hit)::double precision * totals.cost)) AS saved_cost
   FROM ( SELECT cachecar_usage_totals.scope,
            cachecar_usage_totals.grain,
            cachecar_usage_totals.starts,
            cachecar_usage_totals.user_path,
            cachecar_usage_totals.session_id,
            cachecar_usage_totals.model,
            cachecar_usage_totals.provider,
            cachecar_usage_totals.provider_type,
            cachecar_usage_totals.outcome,
            cachecar_usage_totals.reason,
            cachecar_usage_totals.not_stored,
            cachecar_usage_totals.requests,
            cachecar_usage_totals.input_tokens,
            cachecar_usage_totals.output_tokens,
            cachecar_usage_totals.cache_read_tokens,
            cachecar_usage_totals.cache_write_tokens,
            cachecar_usage_totals.input_cost,
            cachecar_usage_totals.output_cost,
            cachecar_usage_totals.priced,
            cachecar_usage_totals.unpriced,
            cachecar_usage_totals.shed,
            cachecar_usage_totals.folded,
            cachecar_usage_scopes.id,
            cachecar_usage_scopes.installation,
            cachecar_usage_scopes.namespace,
            cachecar_usage_scopes.config,
            cachecar_usage_scopes.retention,
            cachecar_usage_scopes.log_retention,
            cachecar_usage_scopes.swept,
            ('1970-01-01'::date + ((cachecar_usage_totals.starts / 86400))::integer) AS day,
                CASE
                    WHEN (cachecar_usage_totals.outcome = ANY (ARRAY['exact_hit'::text, 'semantic_hit'::text])) THEN 1
                    ELSE 0
                END AS hit,
                CASE
                    WHEN (cachecar_usage_totals.priced > 0) THEN (cachecar_usage_totals.input_cost + cachecar_usage_totals.output_cost)
                    ELSE NULL::double precision
                END AS cost
           FROM (public.cachecar_usage_totals
             JOIN public.cachecar_usage_scopes ON ((cachecar_usage_scopes.id = cachecar_usage_totals.scope)))
          WHERE ((cachecar_usage_totals.grain = 0) AND (cachecar_usage_totals.user_path = '/'::text))) totals
  GROUP BY totals.installation, totals.namespace, totals.config, totals.day, totals.model, totals.provider;
CREATE TABLE public.cachecar_usage_log (
    scope bigint NOT NULL,
    starts bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    endpoint text NOT NULL COLLATE pg_catalog."C",
    status bigint NOT NULL,
    streamed bigint NOT NULL,
    cache_key text COLLATE pg_catalog."C",
    duration_us bigint NOT NULL,
    first_chunk_us bigint,
    user_path text COLLATE pg_catalog."C",
    session_id text COLLATE pg_catalog."C",
    model text COLLATE pg_catalog."C",
    provider text COLLATE pg_catalog."C",
    provider_type text COLLATE pg_catalog."C",
    outcome text COLLATE pg_catalog."C",
    reason text COLLATE pg_catalog."C",
    not_stored text COLLATE pg_catalog."C",
    requests bigint,
    input_tokens bigint,
    output_tokens bigint,
    cache_read_tokens bigint,
    cache_write_tokens bigint,
    input_cost double precision,
    output_cost double precision,
    priced bigint,
    unpriced bigint
);
CREATE TABLE public.cachecar_usage_migrations (
    version bigint NOT NULL,
    compatible_with bigint NOT NULL
);
CREATE TABLE public.cachecar_usage_writers (
    id bigint NOT NULL,
    batch bigint NOT NULL,
    written bigint NOT NULL
);
INSERT INTO public.cachecar_usage_log VALUES (4409283204850292637, 1798699352599027, '360d62eb2aa7be45-1-0', '/v1/chat/completions', 200, 0, '69e8747bcfe89c483b1ec6a8236d459567dc527d8b909ff86e1ad0b2ab089687', 3719, NULL, '/team/a/ann', 's1', 'm', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0);
INSERT INTO public.cachecar_usage_log VALUES (4409283204850292637, 1798699352607856, '360d62eb2aa7be45-1-1', '/v1/chat/completions', 200, 0, '69e8747bcfe89c483b1ec6a8236d459567dc527d8b909ff86e1ad0b2ab089687', 427, NULL, '/team/a/ann', 's1', 'm', 'main', 'openai', 'exact_hit', 'memory', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0);
INSERT INTO public.cachecar_usage_log VALUES (4409283204850292637, 1798699352615989, '360d62eb2aa7be45-1-2', '/v1/chat/completions', 200, 1, 'f9e244626ecc657e7d29609e591090111d3c76958934c30ce8148d83e86df011', 12503, 11621, '/team/b', '', 'm', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0);
INSERT INTO public.cachecar_usage_log VALUES (4409283204850292637, 1798699352633705, '360d62eb2aa7be45-1-3', '/v1/chat/completions', 200, 0, '18b0cbe4891d41b92d1348808b4205f47c79943a08e997ee87526debbbaead38', 10781, NULL, '/', '', 'unpriced', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0, 0, 0, 1);
INSERT INTO public.cachecar_usage_log VALUES (4409283204850292637, 1798699352651569, '360d62eb2aa7be45-1-4', '/v1/chat/completions', 200, 0, NULL, 7166, NULL, '/', '', 'm', 'main', 'openai', 'bypass', 'no_store', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0);
INSERT INTO public.cachecar_usage_migrations VALUES (1, 1);
INSERT INTO public.cachecar_usage_scopes VALUES (4409283204850292637, 'local', 'default', 'default', 34560000, 2592000, 1798699354);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 0, 1798675200, '/', '', 'm', 'main', 'openai', 'bypass', 'no_store', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 0, 1798675200, '/', '', 'm', 'main', 'openai', 'exact_hit', 'memory', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 0, 1798675200, '/', '', 'm', 'main', 'openai', 'miss', 'absent', '', 2, 200, 40, 80, 0, 0.128, 0.16, 2, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 0, 1798675200, '/', '', 'unpriced', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0, 0, 0, 1, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 0, 1798675200, '/team', '', 'm', 'main', 'openai', 'exact_hit', 'memory', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 0, 1798675200, '/team', '', 'm', 'main', 'openai', 'miss', 'absent', '', 2, 200, 40, 80, 0, 0.128, 0.16, 2, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 0, 1798675200, '/team/a', '', 'm', 'main', 'openai', 'exact_hit', 'memory', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 0, 1798675200, '/team/a', '', 'm', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 0, 1798675200, '/team/b', '', 'm', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 1, 1798675200, '/', '', 'm', 'main', 'openai', 'bypass', 'no_store', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 1, 1798675200, '/', '', 'unpriced', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0, 0, 0, 1, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 1, 1798675200, '/team/a/ann', '', 'm', 'main', 'openai', 'exact_hit', 'memory', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 1, 1798675200, '/team/a/ann', '', 'm', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 1, 1798675200, '/team/b', '', 'm', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 2, 1798675200, '/team/a/ann', 's1', 'm', 'main', 'openai', 'exact_hit', 'memory', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 2, 1798675200, '/team/a/ann', 's1', 'm', 'main', 'openai', 'miss', 'absent', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 3, 1798699320, '/', '', 'm', 'main', 'openai', 'bypass', '', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 3, 1798699320, '/', '', 'm', 'main', 'openai', 'exact_hit', '', '', 1, 100, 20, 40, 0, 0.064, 0.08, 1, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 3, 1798699320, '/', '', 'm', 'main', 'openai', 'miss', '', '', 2, 200, 40, 80, 0, 0.128, 0.16, 2, 0, 0, 0);
INSERT INTO public.cachecar_usage_totals VALUES (4409283204850292637, 3, 1798699320, '/', '', 'unpriced', 'main', 'openai', 'miss', '', '', 1, 100, 20, 40, 0, 0, 0, 0, 1, 0, 0);
INSERT INTO public.cachecar_usage_writers VALUES (3894878014917819973, 1, 1798699354);
ALTER TABLE ONLY public.cachecar_usage_log
    ADD CONSTRAINT cachecar_usage_log_pkey PRIMARY KEY (scope, starts, id);
ALTER TABLE ONLY public.cachecar_usage_migrations
    ADD CONSTRAINT cachecar_usage_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.cachecar_usage_scopes
    ADD CONSTRAINT cachecar_usage_scopes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.cachecar_usage_totals
    ADD CONSTRAINT cachecar_usage_totals_pkey PRIMARY KEY (scope, grain, starts, user_path, session_id, model, provider, provider_type, outcome, reason, not_stored);
ALTER TABLE ONLY public.cachecar_usage_writers
    ADD CONSTRAINT cachecar_usage_writers_pkey PRIMARY KEY (id);
