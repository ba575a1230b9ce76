"""Google's SDK, as the reference for what a request to Gemini looks like."""


def gemini_sdk(provider, key):
    from google import genai

    options = {"base_url": provider.root}
    # Our oldest dependencies allow only SDK 1, whose default is still the beta API.
    if genai.__version__.startswith("1."):
        options["api_version"] = "v1"
    return genai.Client(api_key=key, http_options=options)
