/* An intrusive circular list. The head is a link too, and every link starts with ol_list_init(). */
#ifndef OL_BASE_LIST_H
#define OL_BASE_LIST_H

#include <stdbool.h>

#include "base/util.h"

typedef struct ol_link {
    struct ol_link *previous;
    struct ol_link *next;
} ol_link;

/* The body may remove `link`, but no other. */
#define OL_LIST_EACH(link, head)                                                         \
    for (ol_link * (link) = (head)->next, *link##_next = (link)->next; (link) != (head); \
         (link) = link##_next, link##_next = (link)->next)

static inline void ol_list_init(ol_link *link)
{
    link->previous = link;
    link->next = link;
}

/* For a link that is not a head: whether it is in no list. */
static inline bool ol_list_is_empty(const ol_link *head)
{
    return head->next == head;
}

static inline void ol_list_append(ol_link *head, ol_link *link)
{
    link->previous = head->previous;
    link->next = head;
    head->previous->next = link;
    head->previous = link;
}

/* Harmless on a link that is in no list. */
static inline void ol_list_remove(ol_link *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    ol_list_init(link);
}

/* Removes and returns the first link, or NULL. */
static inline ol_link *ol_list_pop(ol_link *head)
{
    ol_link *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->previous = head;
    ol_list_init(first);
    return first;
}

#endif
