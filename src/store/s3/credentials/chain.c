#include "store/s3/credentials/chain.h"

#include "store/s3/settings/profiles.h"

objlane_status ol_chain_find_fixed(const objlane_options *options, const ol_settings *settings,
                                   ol_issued **issued)
{
    const ol_environment *environment = &settings->environment;
    ol_credentials keys = {options->access_key_id, options->secret_access_key,
                           options->session_token, "the options"};
    if (!keys.access_key_id && !settings->profile_is_option)
        keys = (ol_credentials){ol_environment_get(environment, "AWS_ACCESS_KEY_ID"),
                                ol_environment_get(environment, "AWS_SECRET_ACCESS_KEY"),
                                ol_environment_get(environment, "AWS_SESSION_TOKEN"),
                                "the environment"};
    return keys.access_key_id ? ol_issued_create(&keys, OL_NO_EXPIRY, issued) : OBJLANE_OK;
}

objlane_status ol_chain_look_up(const ol_settings *settings, const atomic_bool *stop,
                                const ol_source **source, ol_issued **issued)
{
    (void)stop;
    (void)source;
    ol_profiles profiles = {0};
    objlane_status status = ol_profiles_load(&settings->environment, &profiles);
    const char *name = settings->profile;
    ol_credentials keys = {ol_profiles_get(&profiles, OL_IN_PROFILE, name, "aws_access_key_id"),
                           ol_profiles_get(&profiles, OL_IN_PROFILE, name, "aws_secret_access_key"),
                           ol_profiles_get(&profiles, OL_IN_PROFILE, name, "aws_session_token"),
                           "the profile"};
    if (status == OBJLANE_OK && !keys.access_key_id)
        status = ol_fail(OBJLANE_ERR_DENIED, "no credentials in the environment or the profile");
    if (status == OBJLANE_OK)
        status = ol_issued_create(&keys, OL_NO_EXPIRY, issued);
    ol_profiles_free(&profiles);
    return status;
}
